"""Every slice that Google offers, derived from each generation's rules."""

import math
import re
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement

import msgspec

from tpuenv._internal.model.detection import CHIPS_PER_HOST, PCI_DEVICE_IDS
from tpuenv.errors import InputError


class Accelerator(msgspec.Struct, frozen=True):
    accelerator_type: str
    chips: int
    hosts: int
    jax_device_count: int
    jax_local_device_count: int
    torch_xla_device_count: int | None
    device_kind: str
    topology: str
    hbm_gib_per_device: int
    device_nodes: str
    pci_device_id: str
    runtime_version: str


@dataclass(frozen=True)
class _Generation:
    device_kind: str
    hbm_gib_per_device: int
    runtime_version: str
    topologies: str
    """These are the shapes of the slices that aren't built from cubes."""
    cubes: int = 0
    """A pod has this many cubes of 4x4x4 chips, and a slice may take any box of them."""
    cores_per_chip: int = 2
    """The number in a type's name counts cores, so a v4-8 has four chips."""
    devices_per_chip: int = 1
    most_on_one_host: int = 4
    has_any_order: bool = False
    """A box of cubes is offered with its sides in any order, and not only from the shortest up."""


_OLD_RUNTIME = "tpu-ubuntu2204-base"
_FLAT = "1x1 2x2 2x4 4x4 4x8 8x8 8x16 16x16"
_BELOW_A_CUBE = "2x2x1 2x2x2 2x2x4 2x4x4"
_GENERATIONS = {
    "v2": _Generation("TPU v2", 8, _OLD_RUNTIME, "2x2 4x4 8x8 8x16 16x16", devices_per_chip=2),
    "v3": _Generation(
        "TPU v3", 16, _OLD_RUNTIME, "2x2 4x4 4x8 8x8 8x16 16x16 16x32 32x32", devices_per_chip=2
    ),
    "v4": _Generation("TPU v4", 32, _OLD_RUNTIME, _BELOW_A_CUBE, cubes=64, has_any_order=True),
    "v5litepod": _Generation(
        "TPU v5 lite", 16, "v2-alpha-tpuv5-lite", _FLAT, cores_per_chip=1, most_on_one_host=8
    ),
    "v5p": _Generation("TPU v5", 95, "v2-alpha-tpuv5", _BELOW_A_CUBE, cubes=140),
    "v6e": _Generation("TPU v6 lite", 32, "v2-alpha-tpuv6e", _FLAT, cores_per_chip=1, most_on_one_host=8),
    "tpu7x": _Generation("TPU7x", 96, "", f"1x1x1 {_BELOW_A_CUBE}", cubes=144, devices_per_chip=2),
}
_OTHER_NAMES = {
    "v5e": "v5litepod",
    "v5lite": "v5litepod",
    "trillium": "v6e",
    "7x": "tpu7x",
    "v7": "tpu7x",
    "v7x": "tpu7x",
    "ironwood": "tpu7x",
}
_NAME = re.compile(
    r"(?:tpu[-_ ]?(?:vm[-_ ])?)?(?P<generation>[a-z0-9]+)"
    r"(?:[-_: ](?:(?P<size>[0-9]{1,5})|(?P<topology>[0-9]{1,3}(?:x[0-9]{1,3}){1,2})))?"
)
_CUBE_SIDE, _LONGEST_SIDE = 4, 256


def _sides(topology: str) -> list[int]:
    return [int(side) for side in topology.split("x")]


@cache
def _boxes() -> list[tuple[int, ...]]:
    """Lists the boxes of cubes that the largest pod can hold. Within a size, the most cubic comes first."""
    most = max(generation.cubes for generation in _GENERATIONS.values())
    found: list[tuple[int, ...]] = []
    for short, middle in combinations_with_replacement(range(1, math.isqrt(most) + 1), 2):
        longest = min(most // (short * middle), _LONGEST_SIDE // _CUBE_SIDE)
        found += [(short, middle, long) for long in range(middle, longest + 1)]
    return sorted(found, key=lambda box: (math.prod(box), sum(box)))


def _topologies(generation: _Generation) -> list[str]:
    boxes = [box for box in _boxes() if math.prod(box) <= generation.cubes]
    return generation.topologies.split() + ["x".join(str(_CUBE_SIDE * side) for side in box) for box in boxes]


def named(generation: str, chips: int) -> str:
    """Names the type that has this many chips."""
    return f"{generation}-{chips * _GENERATIONS[generation].cores_per_chip}"


def _slice(name: str, topology: str) -> Accelerator:
    generation = _GENERATIONS[name]
    chips = math.prod(_sides(topology))
    hosts = 1 if chips <= generation.most_on_one_host else chips // CHIPS_PER_HOST
    devices = chips * generation.devices_per_chip
    return Accelerator(
        accelerator_type=named(name, chips),
        chips=chips,
        hosts=hosts,
        jax_device_count=devices,
        jax_local_device_count=devices // hosts,
        # No source says how torch_xla counts the devices of a TPU7x.
        torch_xla_device_count=None if name == "tpu7x" else devices,
        device_kind=generation.device_kind,
        topology=topology,
        hbm_gib_per_device=generation.hbm_gib_per_device,
        device_nodes="/dev/accel*" if name in ("v2", "v3", "v4") else "/dev/vfio/*",
        pci_device_id=PCI_DEVICE_IDS[name],
        runtime_version=generation.runtime_version,
    )


@cache
def table() -> dict[str, Accelerator]:
    """Gives each type in its usual topology. A generation's types run from the smallest up."""
    found: dict[str, Accelerator] = {}
    for name, generation in _GENERATIONS.items():
        for topology in _topologies(generation):
            row = _slice(name, topology)
            found.setdefault(row.accelerator_type, row)
    return found


def _parse(name: str) -> tuple[str, int | None, str | None]:
    """Gives Google's name for the generation, and then the size or the topology, if the text has one."""
    match = _NAME.fullmatch(name.strip().lower())
    generation = match and _OTHER_NAMES.get(match["generation"], match["generation"])
    if not match or generation not in _GENERATIONS:
        raise InputError(
            f"{name!r} is not a known accelerator.",
            "Write it like v4-8 or v6e-16. The generations are v2, v3, v4, v5e, v5p, v6e and tpu7x.",
        )
    return generation, int(match["size"]) if match["size"] else None, match["topology"]


def family(name: str) -> list[Accelerator]:
    """Lists the types of a generation, which may be named alone or by one of its types."""
    generation, _, _ = _parse(name)
    return [row for key, row in table().items() if key.startswith(f"{generation}-")]


def split(name: str) -> tuple[str, int]:
    """Gives the generation and the size in a type's name, also for a slice that the table lacks."""
    generation, size, _ = _parse(name)
    if size is None:
        size = int(find(name).accelerator_type.partition("-")[2])
    return generation, size


def normalised(name: str) -> str:
    """Spells a type as Google does, also for a slice that the table lacks."""
    generation, size = split(name)
    return f"{generation}-{size}"


def chips(name: str) -> int:
    """Counts a type's chips, also for a slice that the table lacks."""
    generation, size = split(name)
    return size // _GENERATIONS[generation].cores_per_chip


def host_sizes(name: str) -> list[int]:
    """Lists the numbers of chips that a type's hosts can have. A v6e-8 is one host of 8, or two of 4."""
    generation, _ = split(name)
    count = chips(name)
    sizes = {CHIPS_PER_HOST} if count % CHIPS_PER_HOST == 0 else set()
    if count <= _GENERATIONS[generation].most_on_one_host:
        sizes.add(count)
    return sorted(sizes)


def shaped(name: str) -> Accelerator:
    """Finds a slice by its size, like `v5p-256`, or by any topology that is offered, like `v5p:4x4x8`."""
    generation, size, topology = _parse(name)
    if topology:
        offered = _topologies(_GENERATIONS[generation])
        sides = sorted(_sides(topology))
        if usual := next((one for one in offered if sorted(_sides(one)) == sides), None):
            is_of_cubes = len(sides) == 3 and min(sides) >= _CUBE_SIDE
            keeps_order = is_of_cubes and _GENERATIONS[generation].has_any_order
            return _slice(generation, topology if keeps_order else usual)
        examples = ", ".join(offered[:8])
        raise InputError(f"{name!r} is not a topology of {generation}.", f"Choose one like {examples}.")
    if row := table().get(f"{generation}-{size}"):
        return row
    names = [row.accelerator_type for row in family(generation)]
    names.sort(key=lambda other: abs(int(other.partition("-")[2]) - (size or 0)))
    raise InputError(f"{name!r} is not a known accelerator.", f"The nearest are {', '.join(names[:4])}.")


def find(name: str) -> Accelerator:
    """Finds a type, which stands for its usual topology."""
    row = shaped(name)
    usual = table()[row.accelerator_type]
    if row != usual:
        raise InputError(
            f"{row.accelerator_type} is {usual.topology} here, and not {row.topology}.",
            f"Name {row.accelerator_type}. Only `rehearse` and `run --topology` take another shape.",
        )
    return row
