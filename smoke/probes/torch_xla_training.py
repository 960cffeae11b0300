"""Train the problem with torch_xla under SPMD, the batch split over all devices."""

from __future__ import annotations

from typing import Any

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as metrics
import torch_xla.runtime as xr

from ..model.topology import Target
from . import compiling, note
from .on_torch_xla import devices, shard

_NAMES = {"w1": "0.weight", "b1": "0.bias", "w2": "2.weight", "b2": "2.bias"}


def use_highest_precision() -> None:
    """A TPU multiplies in bfloat16 unless told otherwise, and the switch was renamed between releases."""
    if hasattr(torch_xla._XLAC, "_xla_set_mat_mul_precision"):
        torch_xla._XLAC._xla_set_mat_mul_precision("highest")
    else:
        torch_xla._XLAC._xla_set_use_full_mat_mul_precision(True)


def on_host() -> list[str]:
    """Lists the operations that torch_xla could not lower, and silently ran on the host."""
    return sorted(name for name in metrics.counter_names() if name.startswith("aten::"))


def make_model(start: dict[str, Any]) -> Any:
    inputs, hidden, outputs = len(start["w1"]), len(start["b1"]), len(start["b2"])
    model = torch.nn.Sequential(
        torch.nn.Linear(inputs, hidden), torch.nn.Tanh(), torch.nn.Linear(hidden, outputs)
    )
    # torch keeps a layer's weights as outputs by inputs.
    model.load_state_dict({own: torch.tensor(start[name]).t() for name, own in _NAMES.items()})
    return model.to(xm.xla_device())


def trace_step(model: Any, optimiser: Any, x: Any, y: Any) -> Any:
    """Nothing runs until `mark_step`. Returns the loss."""
    optimiser.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimiser.step()
    return loss


def train(problem: dict[str, Any]) -> dict[str, Any]:
    found = devices()
    note(doing="training with torch_xla")
    use_highest_precision()
    model = make_model(problem["parameters"])
    (x, rows), (y, _) = shard(problem["x"]), shard(problem["y"])
    optimiser = torch.optim.SGD(model.parameters(), lr=problem["rate"])

    losses, first = [], None
    for _step in range(problem["steps"]):
        loss = trace_step(model, optimiser, x, y)
        xm.mark_step()
        losses.append(loss.cpu().item())
        first = first or {
            name: model.get_parameter(own).grad.cpu().t().tolist() for name, own in _NAMES.items()
        }
    return {**found, "shard_rows": rows, "losses": losses, "gradients": first, "host_operations": on_host()}


def compile_step(target: Target, problem: dict[str, Any]) -> dict[str, Any]:
    tpu = compiling.TorchXla(target)
    xr.use_spmd()
    use_highest_precision()
    model = make_model(problem["parameters"])
    (x, _), (y, _) = shard(problem["x"]), shard(problem["y"])
    loss = trace_step(model, torch.optim.SGD(model.parameters(), lr=problem["rate"]), x, y)
    return tpu.compile([loss, *model.parameters()])
