"""What must match what, as data."""
