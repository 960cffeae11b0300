"""Runs torch_xla's flash attention, which is a Pallas kernel that jax lowers in torch_xla's process."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from . import load, note

_LENGTH = 128


def flash_attention() -> dict[str, Any]:
    flags_before = os.environ.get("LIBTPU_INIT_ARGS", "")
    # In this order, jax is the first to choose libtpu's flags.
    load("jax")
    load("torch_xla")
    flags = os.environ.get("LIBTPU_INIT_ARGS", "")
    found: dict[str, Any] = {"flags_before": flags_before, "flags": flags}
    found.update(load(f"{__package__}.on_torch_xla").devices())
    note(doing="running flash attention")
    try:
        found["error"] = _largest_error(found["count"])
    except RuntimeError as error:
        if "torch_xla[pallas]" not in str(error):
            raise
        found["refusal"] = str(error)
    else:
        found["jax_library"] = _library_of_jax()
    return {**found, "loaded": _loaded_libtpus(), "is_virtual": "TPUENV_VIRTUAL_TPU" in os.environ}


def _largest_error(devices: int) -> float:
    """Gives each device one sequence, and compares the kernel's result with the CPU's."""
    import numpy as np
    import torch
    import torch_xla.core.xla_model as xm
    import torch_xla.distributed.spmd as xs
    from torch_xla.experimental import custom_kernel

    torch.manual_seed(0)
    query, key, value = torch.randn(3, devices, 1, _LENGTH, _LENGTH)
    scale = _LENGTH**-0.5
    expected = torch.softmax(query @ key.transpose(-1, -2) * scale, dim=-1) @ value
    mesh = xs.Mesh(np.arange(devices), (devices, 1, 1, 1))
    xs.set_global_mesh(mesh)
    inputs = [tensor.to(xm.xla_device()) for tensor in (query, key, value)]
    output = custom_kernel.flash_attention(*inputs, sm_scale=scale, partition_spec=(0, 1, 2, 3), mesh=mesh)
    xm.mark_step()
    return float((output.cpu() - expected).abs().max())


def _library_of_jax() -> str | None:
    """Asks jax which libtpu it takes. Beside virtual chips, a variable hides that by naming their client."""
    from jax._src import xla_bridge

    if "TPUENV_VIRTUAL_TPU" in os.environ:
        # Importing this package there sets the variable again, so that must have happened already.
        load("libtpu")
        del os.environ["TPU_LIBRARY_PATH"]
    find = getattr(xla_bridge, "get_tpu_library_path", None)
    return find() if find else None


def _loaded_libtpus() -> list[str]:
    mappings = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    return sorted({fields[-1] for fields in mappings if fields[-1].endswith("/libtpu.so")})
