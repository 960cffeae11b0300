"""Turns certificates into badges and a status page."""
