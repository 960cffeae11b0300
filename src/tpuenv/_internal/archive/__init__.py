"""Files as entries of an archive: making them, writing them to a folder, and looking into nested ones."""
