"""Lockfile to OCI image, with no daemon and no resolving."""
