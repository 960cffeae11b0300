"""The probes of MaxText, vLLM and TorchTPU."""
