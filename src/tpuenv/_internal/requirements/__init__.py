"""Readers of the files in which users list packages."""
