"""The problem's model in plain torch, for any device."""

from __future__ import annotations

from typing import Any

import torch

_NAMES = {"w1": "0.weight", "b1": "0.bias", "w2": "2.weight", "b2": "2.bias"}


def make(start: dict[str, Any]) -> Any:
    inputs, hidden, outputs = len(start["w1"]), len(start["b1"]), len(start["b2"])
    model = torch.nn.Sequential(
        torch.nn.Linear(inputs, hidden), torch.nn.Tanh(), torch.nn.Linear(hidden, outputs)
    )
    # torch keeps a layer's weights as outputs by inputs.
    model.load_state_dict({own: torch.tensor(start[name]).t() for name, own in _NAMES.items()})
    return model


def step(model: Any, optimiser: Any, x: Any, y: Any) -> Any:
    """Returns the loss. Under torch_xla, nothing runs until `mark_step`."""
    optimiser.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimiser.step()
    return loss


def gradients(model: Any) -> dict[str, Any]:
    return {name: model.get_parameter(own).grad.cpu().t().tolist() for name, own in _NAMES.items()}
