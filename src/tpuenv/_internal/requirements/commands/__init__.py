"""What the commands of a script, a Dockerfile or a notebook install."""
