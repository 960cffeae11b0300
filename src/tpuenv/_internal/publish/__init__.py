"""Certificate to registry, and back."""
