"""Trains the problem with TorchTPU, on this process's one device."""

from __future__ import annotations

from typing import Any

import torch

from .. import note, torch_model


def train(problem: dict[str, Any]) -> dict[str, Any]:
    # Importing torch loads TorchTPU, which becomes its accelerator only if it finds a chip.
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None or accelerator.type != "tpu":
        return {"platform": "cpu"}
    note(doing="starting TorchTPU's runtime")
    x, y = torch.tensor(problem["x"]).to("tpu"), torch.tensor(problem["y"]).to("tpu")
    note(platform=x.device.type, doing="training with TorchTPU")
    # A TPU multiplies in bfloat16 unless told otherwise.
    torch.set_float32_matmul_precision("highest")
    model = torch_model.make(problem["parameters"]).to("tpu")
    optimiser = torch.optim.SGD(model.parameters(), lr=problem["rate"])

    losses, first = [], None
    for _ in range(problem["steps"]):
        loss = torch_model.step(model, optimiser, x, y)
        losses.append(loss.item())
        first = first or torch_model.gradients(model)
    return {"platform": loss.device.type, "losses": losses, "gradients": first}
