"""Image to certificate."""
