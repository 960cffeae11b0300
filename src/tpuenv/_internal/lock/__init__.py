"""Target to lockfile: the only stage that makes choices."""
