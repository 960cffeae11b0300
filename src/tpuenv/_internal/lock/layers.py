"""Which layer each wheel goes into.

A large wheel is a layer of its own. The rest share layers by a hash of their names, so that a pin that
moves, comes or goes changes one small layer and no other.
"""

import zlib
from collections.abc import Sequence

from msgspec.structs import replace

from tpuenv._internal.compat.releases import LIBTPU
from tpuenv._internal.model.manifest import Wheel

LARGE = 1_000_000
BUDGET = (26, 20)
"""How many wheels get a layer of their own, and how many layers the rest share.

With the OS, the interpreter and torch, an image stays near 55 layers.
"""
CHILD_BUDGET = (6, 4)
MAX_LAYERS = 100
"""The most layers that the wheels may take. overlay2 stops at 125, and users add layers of their own."""


def assign(wheels: Sequence[Wheel], target: str, parent: Sequence[Wheel] = ()) -> tuple[Wheel, ...]:
    """Gives each wheel a layer. A child keeps its parent's grouping, to reuse the unchanged layers."""
    layers = {wheel.name: wheel.layer for wheel in parent if not wheel.member}
    new = [wheel for wheel in wheels if not wheel.layer and wheel.name not in layers]
    own, shared = CHILD_BUDGET if parent else BUDGET
    groups = [f"{target}-{number}" if parent else f"small-{number:02}" for number in range(shared)]
    if len(set(layers.values())) + own + shared > MAX_LAYERS:
        # A long line of ancestors has used the layers up, so the new wheels join existing ones.
        own, groups = 0, sorted(set(layers.values()))[-shared:]
    # libtpu comes first whatever its size, so that the variant without it differs by whole layers.
    large = [wheel for wheel in new if wheel.size >= LARGE or wheel.name == LIBTPU]
    largest = sorted(large, key=lambda wheel: (wheel.name != LIBTPU, -wheel.size, wheel.name))[:own]
    layers |= {wheel.name: groups[zlib.crc32(wheel.name.encode()) % len(groups)] for wheel in new}
    layers |= {wheel.name: wheel.name for wheel in largest}
    return tuple(
        replace(wheel, layer=wheel.layer or layers[wheel.name])
        for wheel in sorted(wheels, key=lambda wheel: (wheel.name, wheel.member))
    )
