"""conda packages: unpacking them, and running the Python that they hold."""
