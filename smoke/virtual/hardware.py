"""What a program can use of a TPU, and where each device of a slice lies."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from ..model import topology
from ..model.spec import Accelerator

_GIB = 2**30


class Generation(NamedTuple):
    #: The memory that is left to programs on one device, as XLA's errors on real chips name it.
    usable_gib: float
    vmem_mib: int
    #: What one kernel may take of the vector memory, unless it asks for more.
    kernel_vmem_mib: int
    #: The cores that work together as one device.
    cores: int = 1
    #: The smallest tile of 32-bit numbers has this many rows.
    tile_rows: int = 1

    @property
    def usable_bytes(self) -> int:
        return int(self.usable_gib * _GIB)


_GENERATIONS = {
    "v2": Generation(7.48, 16, 16, tile_rows=2),
    "v3": Generation(15.48, 16, 16, tile_rows=2),
    "v4": Generation(30.75, 16, 16, cores=2),
    "v5litepod": Generation(15.75, 128, 16),
    "v5p": Generation(95.74, 64, 16, cores=2),
    "v6e": Generation(31.25, 128, 32),
    "tpu7x": Generation(94.74, 64, 32),
}


class Place(NamedTuple):
    coords: tuple[int, int, int]
    core_on_chip: int


def family(accelerator: Accelerator) -> str:
    return accelerator.name.partition("-")[0]


def generation(accelerator: Accelerator) -> Generation:
    return _GENERATIONS[family(accelerator)]


def places(accelerator: Accelerator) -> list[Place]:
    """Lists the devices in the order of their ids, in which the core changes fastest, and then x."""
    sides = topology.sides(accelerator)
    on_chip = accelerator.jax_device_count // math.prod(sides)
    counts = [*reversed(sides), on_chip]
    return [Place((x, y, z), core) for z, y, x, core in itertools.product(*map(range, counts))]
