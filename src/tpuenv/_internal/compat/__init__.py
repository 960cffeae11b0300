"""Which releases of the frameworks, libtpu and their libraries go together."""
