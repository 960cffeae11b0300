"""Reports of broken environments to findings. It stands beside the stages, and shares their rules."""
