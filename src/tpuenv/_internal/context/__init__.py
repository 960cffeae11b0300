"""The build context: the project's own files, tests and packages, less what is ignored or secret."""
