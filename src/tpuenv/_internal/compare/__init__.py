"""What differs between two environments, and which difference breaks one."""
