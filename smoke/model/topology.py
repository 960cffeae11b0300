"""Describes an accelerator in the terms that libtpu's `PJRT_TopologyDescription_Create` takes."""

from __future__ import annotations

import math
from typing import TypedDict

from .spec import Accelerator

_GENERATIONS = {"v5litepod": "v5e"}


class Target(TypedDict):
    """What a probe compiles for."""

    accelerator: str
    #: Such as `v4:2x2x1`.
    topology: str
    options: dict[str, str | list[int]]


def sides(accelerator: Accelerator) -> list[int]:
    """The chips along each of three axes."""
    shape = [int(side) for side in accelerator.topology.split("x")]
    return shape if len(shape) == 3 else [*shape, 1]


def host_bounds(accelerator: Accelerator) -> list[int]:
    """One host holds the whole of a small slice. Larger ones are tiled from hosts of four chips."""
    return sides(accelerator) if accelerator.hosts == 1 else [2, 2, 1]


def target(accelerator: Accelerator) -> Target:
    family = accelerator.name.rpartition("-")[0]
    generation = _GENERATIONS.get(family, family)
    options: dict[str, str | list[int]] = {"chips_per_host_bounds": host_bounds(accelerator)}
    # These chips have two cores, which Cloud TPU presents as one device.
    if generation in ("v4", "v5p") and accelerator.jax_device_count == math.prod(sides(accelerator)):
        options["chip_config_name"] = "megacore"
    return Target(
        accelerator=accelerator.name, topology=f"{generation}:{accelerator.topology}", options=options
    )
