"""`add` and `remove`: edits the file that a target takes its requirements from, and locks."""
