"""A Pallas kernel whose square blocks have the side in the first argument. The second raises its limit."""

import sys

import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

side = int(sys.argv[1])
block = pl.BlockSpec((side, side), lambda row, column: (row, column))
limit = pltpu.CompilerParams(vmem_limit_bytes=int(sys.argv[2]) << 20) if sys.argv[2:] else None


def double(source, target):
    target[...] = source[...] * 2


ones = jnp.ones((8192, 8192))
grid = (8192 // side,) * 2
pl.pallas_call(double, ones, grid=grid, in_specs=[block], out_specs=block, compiler_params=limit)(ones)
