"""Certificates to badges and a page."""
