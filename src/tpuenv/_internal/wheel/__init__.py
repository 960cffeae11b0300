"""Wheels: installing one as entries, in the usual way or as an editable install."""
