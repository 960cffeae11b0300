"""Compiling and loading programs, and PJRT's questions about them."""

from __future__ import annotations

import ctypes
import hashlib
import os
import pickle
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ...xla import abi, pjrt
from ...xla.options import Options
from .. import callers
from ..compilers.program import Compiled, Port, Refusal, Source
from ..memory.estimate import Range
from . import native, signature
from .devices import answer_with
from .ledger import Account, Demand, Listed
from .native import objects
from .tpu import Device, Tpu, serves

_STORED = b"tpuenv virtual TPU\n"
_CODES = {
    "out-of-memory": "RESOURCE_EXHAUSTED",
    "compile-failed": "INVALID_ARGUMENT",
    "unsupported": "INTERNAL",
}


@dataclass(eq=False)
class Loaded:
    compiled: Compiled
    name: str
    #: This process's devices that run it, each with its replica and partition.
    devices: dict[Device, tuple[int, int]]
    #: It is the same for all compiles of one step of the user's.
    step: str
    line: str
    has_run: bool = False
    is_deleted: bool = False

    @cached_property
    def module(self) -> bytes:
        return signature.module_with_config(self.compiled)

    def demand(self, tpu: Tpu, line: str, kept: set[int]) -> Demand:
        """`kept` has the parameters that could be donated, and that the caller keeps."""
        program = self.compiled.program
        # An output that takes a donated array's memory needs none of its own.
        reusing = {output for output, parameter in program.aliases.items() if parameter not in kept}
        new = [one for at, one in enumerate(program.outputs) if at not in reusing and not one.on_host]

        def arrays() -> Iterator[Listed]:
            yield from (Listed(one.shape, one.size, line) for one in new)
            for one in program.largest:
                yield Listed(one.shape, one.size, tpu.callers.line(one.frames) or line, is_temporary=True)

        return Demand(self.name, line, sum(one.size for one in new), 0, program.temporaries, arrays)


@serves("Client_Compile")
def compile_and_load(tpu: Tpu, call: Any) -> None:
    given = abi.struct("Program").from_address(call.program)
    source = Source(
        ctypes.string_at(given.format, given.format_size).decode(),
        ctypes.string_at(given.code, given.code_size),
        ctypes.string_at(call.options, call.options_size),
        os.environ.get("LIBTPU_INIT_ARGS", ""),
    )
    call.executable = _load(tpu, source)


@serves("Executable_DeserializeAndLoad")
def deserialise_and_load(tpu: Tpu, call: Any) -> None:
    stored = ctypes.string_at(call.text, call.text_size)
    if not stored.startswith(_STORED):
        message = "The virtual TPU loads only the executables that it stored itself."
        raise pjrt.error(abi.CODES["INVALID_ARGUMENT"], message)
    source = Source(*pickle.loads(stored.removeprefix(_STORED)))
    if call.struct_size >= ctypes.sizeof(call) and call.options_size:
        source = source._replace(options=ctypes.string_at(call.options, call.options_size))
    call.executable = _load(tpu, source)


def _load(tpu: Tpu, source: Source) -> int:
    function, line = callers.jitted_function(), tpu.callers.line()
    doing = function.name if function and function.name else "a program"
    tpu.journal.note("compiling", name=doing, line=line)
    program, was_cached = tpu.compiler.compile(source)
    if isinstance(program, Refusal):
        _note_refusal(tpu, program, doing, line)
        raise pjrt.error(abi.CODES[_CODES[program.kind]], program.message)
    options = Options.read(source.options)
    devices = {tpu.by_id[number]: place for number, place in options.assignment.items()}
    own = {device: place for device, place in devices.items() if device.local_id >= 0}
    # torch_xla ends each program's name with the number of its instructions.
    name = re.sub(r"\.\d+$", "", program.name)
    is_operation = bool(function and function.is_jax_own)
    place = function.definition if function and not is_operation else callers.path_of_calls()
    step = hashlib.sha256(f"{name} {place}".encode()).hexdigest()[:12]
    tpu.journal.note(
        "compiled",
        step=step,
        name=name,
        line=line,
        is_operation=is_operation,
        seconds=program.seconds,
        was_cached=was_cached,
        devices=options.replicas * options.partitions,
        first_device=min(options.assignment, default=0),
        memory=program.memory,
        collectives=program.collectives,
    )
    compiled = Compiled(source, tpu.compiler.digest(source), options, program)
    loaded = Loaded(compiled, name, own, step, line)
    _require_by_itself(tpu, loaded)
    return native.handle(loaded)


def _require_by_itself(tpu: Tpu, loaded: Loaded) -> None:
    """A real compiler refuses a program that can't fit on an empty chip, even if it is never run."""
    needs = loaded.demand(tpu, loaded.line, kept=set())
    arguments = loaded.compiled.program.memory["argument"]
    free = tpu.ledger.limit - arguments - needs.outputs
    if needs.temporaries.high <= free:
        return
    account = Account(used=arguments)
    if needs.temporaries.low > free:
        # The arrays that are there already are listed with the user's lines, and are usually its arguments.
        tpu.ledger.collect()
        fullest = _fullest(tpu)
        account = Account(fullest.buffers, max(fullest.used, arguments))
    tpu.ledger.require(account, replace(needs, arguments=arguments))


def _fullest(tpu: Tpu) -> Account:
    return max((device.account for device in tpu.local), key=lambda account: account.used)


def _note_refusal(tpu: Tpu, refusal: Refusal, doing: str, line: str) -> None:
    message = refusal.message[:20_000]
    if refusal.kind != "out-of-memory":
        tpu.journal.note("failed", kind=refusal.kind, message=message, during=doing, line=line)
        return
    tpu.ledger.collect()
    fullest = _fullest(tpu)
    # The compiler names only a total, which may or may not include the program's arguments.
    more = max(refusal.needed_bytes, tpu.ledger.limit + 1) - fullest.used
    tpu.ledger.note_overflow(fullest, Demand(doing, line, 0, fullest.used, Range(more, more, more)), message)


def _compiled(call: Any) -> Compiled:
    loaded: Loaded = objects[call.executable]
    return loaded.compiled


def _answer_with_memory_kinds(call: Any, ports: Iterable[Port]) -> None:
    kinds = [native.text("pinned_host" if port.on_host else "device") for port in ports]
    call.count = len(kinds)
    call.items = native.array(tuple(address for address, _ in kinds))
    call.sizes = native.array(tuple(size for _, size in kinds))


@serves("LoadedExecutable_GetExecutable")
def executable(tpu: Tpu, call: Any) -> None:
    call.executable = native.handle(objects[call.loaded])


@serves("LoadedExecutable_AddressableDevices")
def devices(tpu: Tpu, call: Any) -> None:
    answer_with(call, objects[call.executable].devices)


@serves("LoadedExecutable_AddressableDeviceLogicalIds")
def logical_ids(tpu: Tpu, call: Any) -> None:
    places = objects[call.executable].devices.values()
    pairs = tuple(number for place in places for number in place)
    call.items, call.count = native.array(pairs, ctypes.c_int32), len(places)


@serves("LoadedExecutable_GetDeviceAssignment")
def assignment(tpu: Tpu, call: Any) -> None:
    native.answer_with_bytes(call, _compiled(call).options.raw_assignment)


@serves("LoadedExecutable_Delete")
def delete(tpu: Tpu, call: Any) -> None:
    objects[call.executable].is_deleted = True


@serves("LoadedExecutable_IsDeleted")
def is_deleted(tpu: Tpu, call: Any) -> None:
    call.is_deleted = objects[call.executable].is_deleted


@serves("LoadedExecutable_Fingerprint", "Executable_Fingerprint")
def fingerprint(tpu: Tpu, call: Any) -> None:
    call.text, call.text_size = native.text(_compiled(call).digest)


@serves("Executable_Name")
def name(tpu: Tpu, call: Any) -> None:
    call.text, call.text_size = native.text(_compiled(call).program.name)


@serves("Executable_NumReplicas")
def replicas(tpu: Tpu, call: Any) -> None:
    call.count = _compiled(call).options.replicas


@serves("Executable_NumPartitions")
def partitions(tpu: Tpu, call: Any) -> None:
    call.count = _compiled(call).options.partitions


@serves("Executable_NumOutputs")
def outputs(tpu: Tpu, call: Any) -> None:
    call.count = len(_compiled(call).program.outputs)


@serves("Executable_OutputElementTypes")
def output_types(tpu: Tpu, call: Any) -> None:
    elements = tuple(output.shape.element for output in _compiled(call).program.outputs)
    call.items, call.count = native.array(elements, ctypes.c_int32), len(elements)


@serves("Executable_OutputDimensions")
def output_dimensions(tpu: Tpu, call: Any) -> None:
    all_dims = [output.shape.dims for output in _compiled(call).program.outputs]
    call.count = len(all_dims)
    call.items = native.array(tuple(side for dims in all_dims for side in dims))
    call.ranks = native.array(tuple(map(len, all_dims)))


@serves("Executable_OutputMemoryKinds")
def output_memories(tpu: Tpu, call: Any) -> None:
    _answer_with_memory_kinds(call, _compiled(call).program.outputs)


@serves("Executable_ParameterMemoryKinds")
def parameter_memories(tpu: Tpu, call: Any) -> None:
    _answer_with_memory_kinds(call, _compiled(call).program.parameters)


@serves("Executable_SizeOfGeneratedCodeInBytes")
def code_size(tpu: Tpu, call: Any) -> None:
    call.size = 0


@serves("Executable_GetCompiledMemoryStats")
def memory_stats(tpu: Tpu, call: Any) -> None:
    # A framework leaves the figures that we don't give uninitialised.
    first = type(call).generated_code.offset
    ctypes.memset(ctypes.addressof(call) + first, 0, call.struct_size - first)
    for part, size in _compiled(call).program.memory.items():
        setattr(call, part, size)


@serves("Executable_GetCostAnalysis")
def costs(tpu: Tpu, call: Any) -> None:
    call.items, call.count = native.named_values({"flops": float(_compiled(call).program.flops)})


@serves("Executable_OptimizedProgram")
def optimised(tpu: Tpu, call: Any) -> None:
    code = objects[call.executable].module
    answer = abi.struct("Program").from_address(call.program)
    answer.format, answer.format_size = native.text("hlo_with_config")
    # Without a buffer, the caller only asks how large one must be.
    if answer.code:
        ctypes.memmove(answer.code, code, min(len(code), answer.code_size))
    answer.code_size = len(code)


@serves("Executable_Serialize")
def serialise(tpu: Tpu, call: Any) -> None:
    native.answer_with_bytes(call, _STORED + pickle.dumps(tuple(_compiled(call).source)))


@serves("Executable_GetCompileOptions")
def compile_options(tpu: Tpu, call: Any) -> None:
    native.answer_with_bytes(call, _compiled(call).source.options)
