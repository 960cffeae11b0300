"""Save a sharded train state with orbax and restore it. Each side is described shard by shard."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from .. import note
from ..on_jax import devices, layout


def make_state(count: int) -> dict[str, Any]:
    """Makes arrays that a restore could confuse: of mixed dtypes, split by rows or columns, or copied."""
    generator = np.random.default_rng(0)

    def leaf(shape: tuple[int, ...], dtype: Any, *axes: str | None) -> Any:
        array = np.asarray(generator.uniform(1, 1000, shape)).astype(dtype)
        return jax.device_put(array, layout(*axes))

    def weights(dtype: Any) -> dict[str, Any]:
        return {
            "embedding": leaf((4 * count, 16), dtype, "data"),
            "dense": {"kernel": leaf((16, 4 * count), dtype, None, "data"), "bias": leaf((16,), dtype)},
        }

    return {
        "step": leaf((), np.int32),
        "key": leaf((2,), np.uint32),
        "parameters": weights(jnp.bfloat16),
        "momentum": weights(np.float32),
    }


def describe(state: Any) -> dict[str, Any]:
    leaves = {}
    for path, leaf in jax.tree_util.tree_flatten_with_path(state)[0]:
        # A leaf that came back as a NumPy array or a number is on no device.
        shards = sorted(getattr(leaf, "addressable_shards", []), key=lambda shard: shard.device.id)
        array = np.asarray(leaf)
        leaves["/".join(str(part.key) for part in path)] = {
            "shape": list(array.shape),
            "dtype": str(array.dtype),
            "sharding": [
                [shard.device.id, [part.indices(size)[:2] for part, size in zip(shard.index, array.shape)]]
                for shard in shards
            ],
            "values": hashlib.sha256(
                b"".join(np.asarray(shard.data).tobytes() for shard in shards)
            ).hexdigest(),
        }
    return leaves


def round_trip(simulate: int | None = None) -> dict[str, Any]:
    if simulate:
        # jax reads this when its runtime starts, and the last flag wins.
        os.environ["XLA_FLAGS"] += f" --xla_force_host_platform_device_count={simulate}"
    found = devices()
    note(doing="saving a checkpoint")
    state, folder = make_state(found["count"]), Path("checkpoint").resolve()
    saved = describe(state)
    ocp.PyTreeCheckpointer().save(folder, state)

    note(doing="restoring the checkpoint")
    # Told no dtype and no sharding, orbax has to find both in the checkpoint.
    as_arrays = jax.tree_util.tree_map(lambda _: ocp.ArrayRestoreArgs(restore_type=jax.Array), state)
    restored = ocp.PyTreeCheckpointer().restore(folder, restore_args=as_arrays)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return {**found, "saved": saved, "restored": describe(restored), "bytes": size}
