"""Choosing versions, with uv, pip-tools or conda's solver, under the compatibility rules."""
