"""Publishes a certified image to a registry, and verifies one that is there."""
