"""Train transformers' Flax BERT to fill in masked tokens, the batch split over all devices."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
import optax
from transformers import BertConfig, FlaxBertForMaskedLM

from ...model.topology import Target
from .. import compiling, note
from ..on_jax import compiled, devices, fetch, layout, shard_rows

_OPTIMISER = optax.adamw(3e-3)


def make_model(task: dict[str, Any]) -> Any:
    config = BertConfig(
        vocab_size=task["vocabulary"],
        max_position_embeddings=len(task["tokens"][0]),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        # The default gives nearly equal logits, whose loss would hardly depend on the labels.
        initializer_range=0.1,
    )
    # transformers would initialise operation by operation, compiling each.
    return FlaxBertForMaskedLM(config, _do_init=False)


def make_start(model: Any) -> Any:
    def start() -> Any:
        parameters = model.init_weights(jax.random.PRNGKey(0), (1, 1))
        return parameters, _OPTIMISER.init(parameters)

    return start


def make_step(model: Any) -> Any:
    def loss_of(parameters: Any, batch: Any) -> Any:
        logits = model(batch["inputs"], params=parameters).logits
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["tokens"])
        return (losses * batch["masked"]).sum() / batch["masked"].sum(), logits

    def step(parameters: Any, state: Any, batch: Any) -> Any:
        (loss, logits), gradients = jax.value_and_grad(loss_of, has_aux=True)(parameters, batch)
        updates, state = _OPTIMISER.update(gradients, state, parameters)
        return optax.apply_updates(parameters, updates), state, loss, logits

    return step


def make_batch(task: dict[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(task[name], dtype=np.int32) for name in ("inputs", "tokens", "masked")}


def train(task: dict[str, Any]) -> dict[str, Any]:
    found = devices()
    note(doing="building BERT")
    model = make_model(task)
    parameters, state = jax.jit(make_start(model), out_shardings=layout())()
    batch = {
        name: jax.make_array_from_callback(array.shape, layout("data"), array.__getitem__)
        for name, array in make_batch(task).items()
    }

    note(doing="training BERT")
    step = compiled(jax.jit(make_step(model), out_shardings=layout()), parameters, state, batch)
    losses, first = [], None
    for _ in range(task["steps"]):
        parameters, state, loss, logits = step(parameters, state, batch)
        losses.append(fetch(loss))
        first = first or fetch(logits)
    return {**found, "shard_rows": shard_rows(batch["inputs"]), "losses": losses, "logits": first}


def compile_step(target: Target, task: dict[str, Any]) -> dict[str, Any]:
    tpu = compiling.Jax(target)
    whole, rows = layout(over=tpu.devices), layout("data", over=tpu.devices)

    def shapes(tree: Any, sharding: Any) -> Any:
        return jax.tree_util.tree_map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), tree
        )

    model = make_model(task)
    parameters, state = shapes(jax.eval_shape(make_start(model)), whole)
    step = jax.jit(make_step(model), out_shardings=(whole, whole, whole, rows))
    return tpu.compile(step, parameters, state, shapes(make_batch(task), rows))
