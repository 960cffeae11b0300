"""Runs an image's smoke suite, and keeps the certificate that results."""
