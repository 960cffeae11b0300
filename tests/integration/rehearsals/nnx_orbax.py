"""Flax NNX trains a sharded model, and orbax saves and restores it. The argument is the width."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp
from flax import nnx
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

WIDTH = int(sys.argv[1])
MESH = jax.sharding.Mesh(jax.devices(), ("x",))


def sharded(array):
    return jax.lax.with_sharding_constraint(array, NamedSharding(MESH, P("x") if array.ndim else P()))


@nnx.jit
def create():
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(WIDTH, WIDTH, rngs=rngs), nnx.relu, nnx.Linear(WIDTH, WIDTH, rngs=rngs))
    optimiser = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)
    for part in (model, optimiser):
        nnx.update(part, jax.tree.map(sharded, nnx.state(part)))
    return model, optimiser


@nnx.jit
def step(model, optimiser, batch):
    loss, gradients = nnx.value_and_grad(lambda model: jnp.mean(model(batch) ** 2))(model)
    optimiser.update(model, gradients)
    return loss


model, optimiser = create()
batch = jax.device_put(jnp.ones((64, WIDTH)), NamedSharding(MESH, P("x")))
while optimiser.step[...] < 3:
    print("loss", float(step(model, optimiser, batch)))
state = {"model": nnx.state(model), "optimiser": nnx.state(optimiser)}
with ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(Path("checkpoint").absolute(), state)
    checkpointer.wait_until_finished()
    restored = checkpointer.restore(Path("checkpoint").absolute(), state)
print("restored step", int(restored["optimiser"]["step"][...]))
