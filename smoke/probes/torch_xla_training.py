"""Train the problem with torch_xla under SPMD, the batch split over all devices."""

from __future__ import annotations

from typing import Any

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as metrics
import torch_xla.runtime as xr

from ..model.topology import Target
from . import compiling, note, torch_model
from .on_torch_xla import devices, shard


def use_highest_precision() -> None:
    """A TPU multiplies in bfloat16 unless told otherwise, and the switch was renamed between releases."""
    if hasattr(torch_xla._XLAC, "_xla_set_mat_mul_precision"):
        torch_xla._XLAC._xla_set_mat_mul_precision("highest")
    else:
        torch_xla._XLAC._xla_set_use_full_mat_mul_precision(True)


def on_host() -> list[str]:
    """Lists the operations that torch_xla could not lower, and silently ran on the host."""
    return sorted(name for name in metrics.counter_names() if name.startswith("aten::"))


def train(problem: dict[str, Any]) -> dict[str, Any]:
    found = devices()
    note(doing="training with torch_xla")
    use_highest_precision()
    model = torch_model.make(problem["parameters"]).to(xm.xla_device())
    (x, rows), (y, _) = shard(problem["x"]), shard(problem["y"])
    optimiser = torch.optim.SGD(model.parameters(), lr=problem["rate"])

    losses, first = [], None
    for _step in range(problem["steps"]):
        loss = torch_model.step(model, optimiser, x, y)
        xm.mark_step()
        losses.append(loss.cpu().item())
        first = first or torch_model.gradients(model)
    return {**found, "shard_rows": rows, "losses": losses, "gradients": first, "host_operations": on_host()}


def compile_step(target: Target, problem: dict[str, Any]) -> dict[str, Any]:
    tpu = compiling.TorchXla(target)
    xr.use_spmd()
    use_highest_precision()
    model = torch_model.make(problem["parameters"]).to(xm.xla_device())
    (x, _), (y, _) = shard(problem["x"]), shard(problem["y"])
    loss = torch_model.step(model, torch.optim.SGD(model.parameters(), lr=problem["rate"]), x, y)
    return tpu.compile([loss, *model.parameters()])
