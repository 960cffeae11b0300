"""Reading the logs and lists of versions that people paste."""
