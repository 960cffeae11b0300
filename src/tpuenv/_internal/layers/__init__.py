"""Making an image's layers from files that are pinned and at hand."""
