"""Lets vLLM choose its platform, and loads what `vllm serve` loads before it needs a model."""

from __future__ import annotations

from typing import Any

from .. import load, note

# vLLM and its TPU plugin import each other's insides here, so a pair that doesn't match fails.
_ENGINE = ("vllm.entrypoints.llm", "vllm.entrypoints.openai.api_server", "tpu_inference.worker.tpu_worker")


def load_platform() -> dict[str, Any]:
    note(doing="loading vLLM's platform")
    platform = load("vllm.platforms").current_platform
    found = {"vllm_platform": type(platform).__name__, "is_tpu": platform.is_tpu()}
    if platform.is_tpu():
        note(doing="loading vLLM's plugins")
        load("vllm.plugins").load_general_plugins()
        for module in _ENGINE:
            note(doing=f"importing {module}")
            load(module)

    # The plugin sets variables that jax and libtpu read as they start, so jax comes after it.
    from ..on_jax import devices

    found.update(devices())
    if platform.is_tpu():
        note(doing="asking vLLM's platform for its memory")
        found["memory_bytes"] = platform.mem_get_info()[1]
    return found
