"""Which slice this machine is a host of. It sees only its own chips, so its variables must say the rest."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from . import topology
from .machine import Machine
from .spec import Accelerator

_BOUNDS = re.compile(r"[1-9][0-9]{0,3}(,[1-9][0-9]{0,3}){2}")
_CHIPS_ON_A_SLICES_HOST = 4


def declared(
    known: Iterable[Accelerator], machine: Machine, environ: Mapping[str, str]
) -> Accelerator | None:
    """The slice that the variables describe, if this machine's chips can be part of it."""
    chips = machine.chip_count()
    if not chips:
        return None
    pci_id, is_v2 = machine.chips()[0], machine.has_v2()
    family = [row for row in known if row.pci_device_id == pci_id and row.name.startswith("v2-") == is_v2]
    hosts = _hosts(environ, family, chips)
    if hosts is None or (hosts > 1 and chips != _CHIPS_ON_A_SLICES_HOST):
        return None
    for row in family:
        if _chips(row) == hosts * chips:
            # Eight chips may be on one host or on two.
            return replace(row, hosts=hosts, jax_local_device_count=row.jax_device_count // hosts)
    return None


def _chips(row: Accelerator) -> int:
    return math.prod(topology.sides(row))


def _hosts(environ: Mapping[str, str], family: list[Accelerator], chips: int) -> int | None:
    """tpuenv has the same rules in `model/host_variables.py`."""
    # The bounds come first, since people set them to use one host of a slice by itself.
    if environ.get("TPU_PROCESS_BOUNDS") == "1,1,1":
        return 1
    if bounds := _BOUNDS.fullmatch(environ.get("TPU_HOST_BOUNDS", "")):
        return math.prod(map(int, bounds[0].split(",")))
    name = environ.get("TPU_ACCELERATOR_TYPE", "").replace("v5e-", "v5litepod-")
    for row in family:
        if row.name == name and _chips(row) % chips == 0:
            return _chips(row) // chips
    names = environ.get("TPU_WORKER_HOSTNAMES", "").split(",")
    return len(names) if len(names) > 1 else None
