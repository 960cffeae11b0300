"""The cache folder: its layout, its size limit, and its checks for damage."""
