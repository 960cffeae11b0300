"""A project's own requirements to a target."""
