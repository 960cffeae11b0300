"""A loop that reports its progress, and would take the CPU days."""

import jax
import jax.numpy as jnp


def epoch(number, weights):
    weights = jax.lax.fori_loop(0, 2000, lambda _, old: jnp.tanh(old @ old), weights)
    jax.debug.print("epoch {}: {}", number, weights.sum())
    return weights


weights = jax.jit(lambda start: jax.lax.fori_loop(0, 10**8, epoch, start))(jnp.eye(64))
print("done", weights.sum())
