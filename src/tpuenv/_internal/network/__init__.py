"""Downloads: mirrors, the network policy, and files verified by their sha256."""
