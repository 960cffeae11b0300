"""Train the problem with Flax and optax, the batch split over all devices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..model.topology import Target
from . import compiling, note
from .on_jax import compiled, devices, fetch, layout, place, shard_rows

_NAMES = {
    "w1": ("layers_0", "kernel"),
    "b1": ("layers_0", "bias"),
    "w2": ("layers_2", "kernel"),
    "b2": ("layers_2", "bias"),
}


def make_step(hidden: int, outputs: int, optimiser: Any) -> Any:
    # A TPU multiplies in bfloat16 unless told otherwise.
    exact = jax.lax.Precision.HIGHEST
    model = nn.Sequential([nn.Dense(hidden, precision=exact), jnp.tanh, nn.Dense(outputs, precision=exact)])

    def loss_of(parameters: Any, x: Any, y: Any) -> Any:
        return jnp.mean((model.apply({"params": parameters}, x) - y) ** 2)

    def step(parameters: Any, state: Any, x: Any, y: Any) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(parameters, x, y)
        updates, state = optimiser.update(gradients, state, parameters)
        return optax.apply_updates(parameters, updates), state, loss, gradients

    return step


def train(problem: dict[str, Any]) -> dict[str, Any]:
    found = devices()
    note(doing="training with Flax")
    start = problem["parameters"]
    parameters = _parameters(start, lambda values: place(values, layout()))
    x, y = place(problem["x"], layout("data")), place(problem["y"], layout("data"))
    optimiser = optax.sgd(problem["rate"])
    state = optimiser.init(parameters)
    step = jax.jit(make_step(len(start["b1"]), len(start["b2"]), optimiser), out_shardings=layout())
    step = compiled(step, parameters, state, x, y)

    losses, first = [], None
    for _ in range(problem["steps"]):
        parameters, state, loss, gradients = step(parameters, state, x, y)
        losses.append(fetch(loss))
        first = first or {name: fetch(gradients[layer][role]) for name, (layer, role) in _NAMES.items()}
    return {**found, "shard_rows": shard_rows(x), "losses": losses, "gradients": first}


def compile_step(target: Target, problem: dict[str, Any]) -> dict[str, Any]:
    tpu = compiling.Jax(target)
    copied, split = layout(over=tpu.devices), layout("data", over=tpu.devices)

    def shape_of(values: Any, sharding: Any = copied) -> Any:
        return jax.ShapeDtypeStruct(np.shape(values), np.float32, sharding=sharding)

    start = problem["parameters"]
    parameters = _parameters(start, shape_of)
    optimiser = optax.sgd(problem["rate"])
    state = jax.eval_shape(optimiser.init, parameters)
    step = jax.jit(make_step(len(start["b1"]), len(start["b2"]), optimiser), out_shardings=copied)
    return tpu.compile(step, parameters, state, shape_of(problem["x"], split), shape_of(problem["y"], split))


def _parameters(start: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, dict[str, Any]]:
    parameters: dict[str, dict[str, Any]] = {}
    for name, (layer, role) in _NAMES.items():
        parameters.setdefault(layer, {})[role] = convert(start[name])
    return parameters
