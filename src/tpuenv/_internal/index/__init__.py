"""Package indexes: which one a package comes from, and which of its files is taken."""
