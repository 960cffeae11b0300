"""Runs a job in an image: on this machine, on a slice through gcloud, or on GKE."""
