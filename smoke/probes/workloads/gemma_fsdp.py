"""Train transformers' Gemma under torch_xla's FSDPv2, and a copy with plain torch on the CPU."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr
from torch_xla.distributed.spmd import Mesh, XLAShardedTensor, mark_sharding, set_global_mesh
from torch_xla.experimental.spmd_fully_sharded_data_parallel import SpmdFullyShardedDataParallel
from transformers import GemmaConfig, GemmaForCausalLM

from ...model.topology import Target
from .. import compiling, note
from ..on_torch_xla import devices
from ..torch_xla_training import on_host, use_highest_precision

_RATE = 0.05


def make_model(task: dict[str, Any]) -> Any:
    torch.manual_seed(0)
    config = GemmaConfig(
        vocab_size=task["vocabulary"],
        max_position_embeddings=len(task["tokens"][0]),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=32,
        # The default gives nearly equal logits, whose loss would hardly depend on the layers.
        initializer_range=0.1,
        use_cache=False,
        attn_implementation="eager",
    )
    return GemmaForCausalLM(config)


def distribute(model: Any, tokens: Any) -> tuple[Any, Any]:
    """Wrap each layer and then the whole, as transformers' Trainer does, and split the batch."""
    count = xr.global_runtime_device_count()
    mesh = Mesh(np.arange(count), (count,), ("fsdp",))
    set_global_mesh(mesh)

    def split_rows(output: Any, mesh: Any) -> None:
        # A layer returns a tensor or a tuple, depending on the release of transformers.
        if isinstance(output, torch.Tensor):
            tensor = output
        elif hasattr(output, "logits"):
            tensor = output.logits
        else:
            tensor = output[0]
        other_axes = [None] * (tensor.dim() - 1)
        mark_sharding(tensor, mesh, ("fsdp", *other_axes))

    model = model.to(xm.xla_device())
    # Moving to an XLA device parts the embedding from the output layer that shares its weights.
    model.tie_weights()
    layers = model.model.layers
    for index, layer in enumerate(layers):
        layers[index] = SpmdFullyShardedDataParallel(layer, shard_output=split_rows)
    tokens = tokens.to(xm.xla_device())
    split_rows(tokens, mesh)
    return SpmdFullyShardedDataParallel(model, shard_output=split_rows), tokens


def step(model: Any, tokens: Any) -> Any:
    optimiser = torch.optim.SGD(model.parameters(), lr=_RATE)
    optimiser.zero_grad()
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimiser.step()
    return loss.detach()


def _shard_shapes(tensor: Any) -> list[list[int]]:
    return [list(part.data.shape) for part in XLAShardedTensor(tensor.detach()).local_shards]


def train(task: dict[str, Any]) -> dict[str, Any]:
    found = devices()
    note(doing="training Gemma with plain torch")
    use_highest_precision()
    model, tokens = make_model(task), torch.tensor(task["tokens"])
    plain = copy.deepcopy(model)
    reference = [step(plain, tokens).item() for _ in range(task["steps"])]

    note(doing="training Gemma under FSDPv2")
    model, tokens = distribute(model, tokens)
    losses = []
    for _ in range(task["steps"]):
        loss = step(model, tokens)
        xm.mark_step()
        losses.append(loss.cpu().item())
    host_operations = on_host()

    # The shards are read after the updates, since a step may hand back whole what it was given in shards.
    note(doing="reading the parameters' shards")
    parameters = {
        name.replace("_orig_module.", ""): {"shape": list(value.shape), "shards": _shard_shapes(value)}
        for name, value in model.named_parameters()
    }
    return {
        **found,
        "shard_rows": [shape[0] for shape in _shard_shapes(tokens)],
        "losses": losses,
        "reference_losses": reference,
        "parameters": parameters,
        "host_operations": host_operations,
    }


def compile_step(target: Target, task: dict[str, Any]) -> dict[str, Any]:
    tpu = compiling.TorchXla(target)
    xr.use_spmd()
    model, tokens = distribute(make_model(task), torch.tensor(task["tokens"]))
    loss = step(model, tokens)
    return tpu.compile([loss, *model.parameters()])
