"""Running a user's command on the virtual TPU, which itself is in `smoke/virtual`."""
