"""Lockfile to an environment in a folder, or to a bundle that installs one."""
