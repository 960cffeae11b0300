"""The programs that can run an image."""
