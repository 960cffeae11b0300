"""OCI images: their layers, manifests, layouts and names."""
