"""Computing with jaxlib's CPU client, on as many devices as the program has."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend import backend
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir, passmanager

from ..helpers import Parent
from . import collectives, compiling, host_calls, mlir
from .messages import Arrays, HostCall, Job, Plan, Workers, most_elements
from .slicing import Slice


class Computation:
    def __init__(self, job: Job, parent: Parent) -> None:
        self._job, self._parent = job, parent
        self._calls: list[HostCall | collectives.Collective] = []
        self._workers: Workers | None = None
        self._devices = jax.devices()[: job.devices]
        with make_ir_context() as context, ir.Location.unknown():
            self._module = compiling.parse(job.form, job.code, context)
            self.plan = self._cut(self._module)

    def _register(self, call: HostCall | collectives.Collective) -> int:
        self._calls.append(call)
        return len(self._calls) - 1

    def _cut(self, module: Any) -> Plan:
        job = self._job
        passmanager.PassManager.parse("builtin.module(inline,symbol-dce)").run(module.operation)
        for move in mlir.placements(module):
            move.result.replace_all_uses_with(move.operands[0])
            move.erase()
        host_calls.rewrite(module, self._register)
        host_call_count = len(self._calls)
        part = Slice(module, most_elements(job.devices), () if job.replica is None else collectives.NAMES)
        if job.replica is not None:
            collectives.rewrite(part.body, job.replica, job.options.replicas, self._register)
        part.analyse()
        needs, likely_true = part.outputs(), part.likely_true()
        blind = [self._calls[mlir.callback_index(step) or 0] for step in part.calls(computable=False)]
        meetings = [step for step in part.calls(True) if (mlir.callback_index(step) or 0) >= host_call_count]
        parameters = part.cut(list(needs))
        collectives.put_in_order(meetings)
        passmanager.PassManager.parse("builtin.module(symbol-dce)").run(module.operation)
        return Plan(
            parameters=parameters,
            needs=needs,
            calls=host_call_count > 0,
            meets_others=bool(meetings),
            blind_calls=[call for call in blind if isinstance(call, HostCall)],
            likely_true=likely_true,
        )

    @cached_property
    def _executable(self) -> Any:
        given = self._job.options
        replicas, partitions = (given.replicas, given.partitions) if self._job.replica is None else (1, 1)
        options = compiling.settings(given, replicas, partitions)
        build = options.executable_build_options
        build.allow_spmd_sharding_propagation_to_parameters = _chosen(
            given.free_parameters, self.plan.parameters
        )
        build.allow_spmd_sharding_propagation_to_output = _chosen(given.free_outputs, list(self.plan.needs))
        callbacks = [
            lambda _token, *operands, call=call: self._answer(call, operands) for call in self._calls
        ]
        return compiling.load(backend.get_backend("cpu"), self._module, options, callbacks)

    def _answer(self, call: HostCall | collectives.Collective, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        """The first of a callback's results stands for its token."""
        if isinstance(call, HostCall):
            results = self._parent.call(call, [np.asarray(operand).tobytes() for operand in operands])
            return None, *(mlir.to_array(data, shape) for data, (_, shape) in zip(results, call.receives))
        assert self._workers and self._job.replica is not None
        arrays = [np.array(operand) for operand in operands]
        return None, *collectives.meet(
            call, arrays, self._job.replica, self._workers, self._parent.still_waiting
        )

    def run(self, inputs: Arrays, workers: Workers | None) -> Arrays:
        self._workers = workers
        # Each device gets its own piece. The executable alone knows what they make together.
        each = jax.sharding.NamedSharding(
            jax.sharding.Mesh(self._devices, "all"), jax.sharding.PartitionSpec()
        )
        arguments = []
        for number in self.plan.parameters:
            shape = self._job.parameters[number]
            pieces = jax.device_put([mlir.to_array(data, shape) for data in inputs[number]], self._devices)
            arguments.append(jax.make_array_from_single_device_arrays(shape.dims, each, pieces))
        results = self._executable.execute_sharded(arguments, with_tokens=True)
        # A program with no outputs is only there for its callbacks, which must end before we answer.
        results.consume_token().block_until_ready()
        outputs = {}
        for number, pieces in zip(self.plan.needs, results.disassemble_into_single_device_arrays()):
            shape = self._job.outputs[number]
            # The CPU's compiler may have sharded an output otherwise, and it is then left uncomputed.
            if pieces[0].shape == shape.dims:
                outputs[number] = [np.asarray(piece).tobytes() for piece in pieces]
        return outputs


def _chosen(flags: list[int], numbers: list[int]) -> list[bool]:
    if len(flags) > 1 and numbers:
        return [bool(flags[number]) for number in numbers]
    return [any(flags)]
