"""Handing a TPU program to jaxlib's CPU compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from ...xla.options import Options


def parse(form: str, code: bytes, context: Any) -> Any:
    if form == "mlir":
        return stablehlo.deserialize_portable_artifact(context, code)
    return ir.Module.parse(_jax.mlir.hlo_to_stablehlo(code))


def client(devices: int) -> Any:
    return _jax.get_tfrt_cpu_client(num_devices=devices)


def settings(given: Options, replicas: int, partitions: int) -> Any:
    """The framework's own options name a TPU's devices and flags, so only what shapes the program is kept."""
    options = _jax.CompileOptions()
    options.num_replicas, options.num_partitions = replicas, partitions
    numbers = np.arange(replicas * partitions).reshape(replicas, partitions)
    options.device_assignment = _jax.DeviceAssignment.create(numbers)
    build = options.executable_build_options
    build.use_spmd_partitioning, build.use_shardy_partitioner = given.uses_spmd, given.uses_shardy
    build.allow_spmd_sharding_propagation_to_parameters = [bool(one) for one in given.free_parameters or [0]]
    build.allow_spmd_sharding_propagation_to_output = [bool(one) for one in given.free_outputs or [0]]
    # Each program runs only a few times, so the time goes to compiling.
    build.debug_options.xla_backend_optimization_level = 0
    return options


def load(cpu: Any, module: Any, options: Any, callbacks: Sequence[Any] = ()) -> Any:
    devices = _jax.DeviceList(tuple(cpu.devices()[: options.num_replicas * options.num_partitions]))
    try:
        return cpu.compile_and_load(module, devices, options, list(callbacks))
    except TypeError:
        # An older jaxlib takes a module only as text.
        return cpu.compile_and_load(
            module.operation.get_asm(enable_debug_info=True), devices, options, list(callbacks)
        )
