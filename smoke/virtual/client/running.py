"""Running a program: its memory is counted, its outputs appear, and their values are left for later."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...xla import abi, pjrt
from .. import host_operations
from . import native, values
from .buffers import live
from .callbacks import Callbacks
from .executables import Loaded
from .ledger import Buffer
from .native import objects
from .tpu import DONE, Device, Tpu, serves

_LARGE_BYTES = 32 << 20


@serves("LoadedExecutable_Execute")
def execute(tpu: Tpu, call: Any) -> None:
    loaded: Loaded = objects[call.executable]
    program = loaded.compiled.program
    options = abi.struct("ExecuteOptions").from_address(call.options)
    devices: list[Device] = [objects[call.device]] if call.device else list(loaded.devices)
    if len(devices) != call.num_devices or call.num_args != len(program.parameters):
        raise pjrt.error(
            abi.CODES["INVALID_ARGUMENT"],
            f"{program.name} takes {len(program.parameters)} arguments on each of {len(devices)} devices, "
            f"and got {call.num_args} on {call.num_devices}.",
        )
    rows = native.read(call.arguments, call.num_devices) if call.num_args else [0] * len(devices)
    arguments = [[live(handle) for handle in native.read(row, call.num_args)] for row in rows]
    # torch_xla runs programs on a thread that has none of the user's frames.
    line = tpu.callers.line() or loaded.line
    if not loaded.has_run:
        loaded.has_run = True
        _note_arguments(tpu, loaded, arguments[0], has_callbacks=bool(options.num_sends))
    kept = set(native.read(options.kept_inputs, options.num_kept_inputs))
    donated = [at for at, one in enumerate(program.parameters) if one.is_donated and at not in kept]

    tpu.ledger.collect()
    demand = loaded.demand(tpu, line, kept)
    for device, taken in zip(devices, arguments):
        read = sum(buffer.size for buffer in set(taken) if buffer.memory.account)
        tpu.ledger.require(device.account, replace(demand, arguments=read))

    inputs = [[buffer.value for buffer in taken] for taken in arguments]
    run = values.Run(loaded.compiled, inputs)
    if len(devices) < loaded.compiled.options.replicas:
        run.replica = loaded.devices[devices[0]][0]
    tpu.journal.note("ran", step=loaded.step)
    tpu.evaluator.start(run, Callbacks(tpu, options, line) if options.num_sends else None)
    is_small = [values.is_small(output, len(devices)) for output in program.outputs]
    for place, (device, taken) in enumerate(zip(devices, arguments)):
        for at in donated:
            tpu.ledger.delete(taken[at])
        on_chip, on_host, _ = device.memories
        handles = []
        for at, output in enumerate(program.outputs):
            value = values.Later(run, at, place) if is_small[at] else None
            memory = on_host if output.on_host else on_chip
            handles.append(tpu.ledger.add(Buffer(output.shape, output.size, memory, value, line)))
        if handles:
            native.write(native.read(call.outputs, len(devices))[place], handles)
    if call.events:
        native.write(call.events, [DONE] * len(devices))


def _note_arguments(tpu: Tpu, loaded: Loaded, arguments: list[Buffer], has_callbacks: bool) -> None:
    described, sharded, replicated = [], 0, []
    for parameter, buffer in zip(loaded.compiled.program.parameters, arguments):
        buffer.name = parameter.name
        whole = parameter.whole
        described.append(f"{parameter.name} {whole}".strip())
        if whole.host_bytes >= _LARGE_BYTES and buffer.memory.account:
            if whole == buffer.shape:
                replicated.append({"array": described[-1], "bytes": buffer.size, "line": buffer.line})
            else:
                sharded += 1
    tpu.journal.note(
        "arguments",
        step=loaded.step,
        arrays=described,
        large_sharded=sharded,
        large_replicated=replicated,
        has_callbacks=has_callbacks,
    )
    host_operations.note(tpu.journal, loaded.line)
