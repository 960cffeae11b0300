"""Scores the open compiler against what real TPUs did. `nox -s memory` runs it."""
