"""jax's devices. Every host of a slice runs this at once and reads only its own shards."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from . import note


def devices() -> dict[str, Any]:
    note(doing="starting jax's runtime")
    found = jax.devices()
    note(platform=found[0].platform)
    return {
        "platform": found[0].platform,
        "count": len(found),
        "local_count": jax.local_device_count(),
        "kinds": sorted({device.device_kind for device in found}),
    }


def layout(*axes: str | None, over: Any = None) -> Any:
    """`layout("data")` splits rows over the devices, and `layout()` copies. `over` replaces jax's own."""
    return NamedSharding(Mesh(np.array(over or jax.devices()), ("data",)), PartitionSpec(*axes))


def place(values: Any, sharding: Any) -> Any:
    array = np.asarray(values, dtype=np.float32)
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def compiled(jitted: Any, *arguments: Any) -> Any:
    """Compile a training step ahead of its first call, so that the deadline `compile` applies to it."""
    lowered = jitted.lower(*arguments)
    note(doing=f"compiling the step for the {jax.default_backend().upper()}", compiling=True)
    executable = lowered.compile()
    note(doing="running the compiled step", compiling=False)
    return executable


def fetch(replicated: Any) -> Any:
    return np.asarray(replicated.addressable_shards[0].data).tolist()


def shard_rows(array: Any) -> list[int]:
    return [shard.data.shape[0] for shard in array.addressable_shards]


def topology() -> dict[str, Any]:
    found = devices()
    note(doing="summing over all devices")
    values = place(range(1, found["count"] + 1), layout("data"))
    total = jax.jit(lambda array: array.sum(), out_shardings=layout())(values)
    return {**found, "shard_rows": shard_rows(values), "sum": fetch(total)}
