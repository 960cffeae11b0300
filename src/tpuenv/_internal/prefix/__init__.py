"""A lock's environment in a folder, for machines that run no container."""
