"""What goes into XLA's compiler beside the program, and what to look for in the program that comes out."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from . import protos

# An asynchronous collective is a `-start` and a `-done`, and counts once.
_COLLECTIVE = re.compile(
    r"(all-gather|all-reduce|all-to-all|collective-broadcast|collective-permute|reduce-scatter)(?:-start)?"
)
# `%name = SHAPE opcode(`. A shape has parentheses too, but never after a space and a lower-case word.
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%?[\w.-]+ = .*? ([a-z][a-z0-9-]*)\(", re.MULTILINE)


def spmd_options(devices: int) -> bytes:
    """Gives compile options for one replica, partitioned over all the devices."""
    assignment = protos.DeviceAssignment.of(
        replica_count=1,
        computation_count=devices,
        computation_devices=[protos.ComputationDevices.of(replica_device_ids=one) for one in range(devices)],
    )
    build = protos.BuildOptions.of(
        device_ordinal=-1,
        num_replicas=1,
        num_partitions=devices,
        use_spmd_partitioning=True,
        device_assignment=assignment,
    )
    return protos.CompileOptions.of(executable_build_options=build).data


def collectives_in_text(module: str) -> dict[str, int]:
    return _collectives(_INSTRUCTION.findall(module))


def collectives_in_module(module: protos.Module) -> dict[str, int]:
    return _collectives(one.opcode for part in module.computations for one in part.instructions)


def module_of(form: str, program: bytes) -> protos.Module:
    if form not in ("hlo", "hlo_with_config"):
        raise ValueError(f"the compiled program is in the unknown format {form!r}")
    return protos.Module(program) if form == "hlo" else protos.ModuleWithConfig(program).hlo_module


def _collectives(opcodes: Iterable[str]) -> dict[str, int]:
    found = Counter(match[1] for opcode in opcodes if (match := _COLLECTIVE.fullmatch(opcode)))
    return dict(sorted(found.items()))
