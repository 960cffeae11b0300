"""Registry to TPU: one job, started here, on a slice by gcloud, or on GKE."""
