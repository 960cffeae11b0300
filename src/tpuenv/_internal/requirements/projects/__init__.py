"""Readers of the files that describe a package: `pyproject.toml`, `setup.py` and `setup.cfg`."""
