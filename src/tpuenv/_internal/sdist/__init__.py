"""Building a wheel from an sdist, a git commit or the user's project."""
