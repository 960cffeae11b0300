"""Debian packages: choosing them, and installing them with no dpkg and no install script run."""
