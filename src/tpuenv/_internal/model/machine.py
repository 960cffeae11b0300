"""The TPU of this machine, read from /sys and /dev. Nothing is opened and no server is asked."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tpuenv._internal.model import accelerators, host_variables
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.host_variables import platform as platform
from tpuenv.errors import OutsideError

GOOGLE = "0x1ae0"
CONTROL_NODE = "/dev/vfio/vfio"
"""It exists wherever the vfio module is loaded, with or without a chip."""
_V2_SUBSYSTEM = "0x004e"
"""v2 and v3 share a device id, and only this subsystem id tells v2 apart."""
_WITHOUT_TYPES = {"0x0056": "plc", "0x007c": "tpu8t", "0x0083": "tpu8i"}
"""jax knows these chips, and the table of accelerators has no type for them."""
_NETWORK_AND_DISK = ("0x0042", "0x001f")
_CHIP_CLASSES = ("0x12", "0xff", "")
"""A TPU's PCI class is `processing accelerator` or `unassigned`, where /sys shows a class."""


@dataclass(frozen=True)
class Tpu:
    generation: str
    """As in an accelerator's name: `v4`, `v5litepod`. A chip that has no name here goes by its PCI id."""
    chips: int
    nodes: tuple[str, ...]
    """What a container needs of /dev. It is empty if no chip has a node."""

    def fits(self, accelerator: Accelerator, environ: Mapping[str, str] = os.environ) -> bool:
        """Whether this can be one of that accelerator's hosts, by its chips and its variables."""
        if declared := self.declared(environ):
            return declared.accelerator_type == accelerator.accelerator_type
        same_chip = accelerator.accelerator_type.partition("-")[0] == self.generation
        return same_chip and accelerator.chips == self.chips * accelerator.hosts

    def declared(self, environ: Mapping[str, str] = os.environ) -> Accelerator | None:
        """Gives the slice that the variables describe, if these chips can be part of it."""
        hosts = host_variables.declared_hosts(environ, self.generation, self.chips)
        if hosts is None or (hosts > 1 and self.chips != accelerators.CHIPS_PER_HOST):
            return None
        for row in self._family():
            if row.chips == hosts * self.chips:
                # Eight chips may be on one host or on two.
                return replace(row, hosts=hosts, jax_local_device_count=row.jax_device_count // hosts)
        return None

    def accelerator(self, environ: Mapping[str, str] = os.environ) -> Accelerator | None:
        """Gives the declared slice, or else the smallest that fits, since a host can't see the others."""
        return self.declared(environ) or next((row for row in self._family() if self.fits(row, {})), None)

    def _family(self) -> list[Accelerator]:
        return [row for name, row in accelerators.table().items() if name.startswith(f"{self.generation}-")]

    def holders(self, root: Path = Path("/")) -> dict[int, str]:
        """The processes that have a chip open, with their command lines, as far as this user can see."""
        found = {}
        chips = set(self.nodes) - {CONTROL_NODE}
        for descriptor in root.glob("proc/[0-9]*/fd"):
            with suppress(OSError):
                if any(os.path.realpath(link) in chips for link in descriptor.iterdir()):
                    command = _attribute(descriptor.parent, "cmdline").replace("\0", " ")
                    found[int(descriptor.parent.name)] = command.strip()
        return found

    def require_nodes(self, way_round: str) -> None:
        """Fails if the chips have no device nodes. `way_round` is the option that does without them."""
        if self.nodes:
            return
        row = self.accelerator()
        right = f" is {row.runtime_version}" if row and row.runtime_version else " suits the chip"
        raise OutsideError(
            f"This machine has {self}, and no device node for them.",
            f"On a VM, check that its runtime version{right}; in a container, pass the devices in. "
            f"Or: {way_round}.",
        )

    def __str__(self) -> str:
        return f"{self.chips} {self.generation} chip{'s' if self.chips > 1 else ''}"


def ancestors() -> list[int]:
    """Gives this process's parent, that one's parent, and so on."""
    found = [os.getppid()]
    while True:
        status = _attribute(Path(f"/proc/{found[-1]}"), "status")
        parent = re.search(r"^PPid:\s+([1-9]\d*)", status, re.MULTILINE)
        if parent is None:
            return found
        found.append(int(parent[1]))


def expected(accelerator: str) -> Tpu:
    """Describes a host of that type from the table, for a command that will run elsewhere."""
    generation, _ = accelerators.split(accelerator)
    row = next(row for name, row in accelerators.table().items() if name.startswith(f"{generation}-"))
    return Tpu(generation, row.chips // row.hosts, (row.device_nodes.rstrip("*/"),))


def _attribute(device: Path, name: str) -> str:
    try:
        return (device / name).read_text(errors="replace").strip()
    except OSError:
        return ""


def google_devices(root: Path = Path("/")) -> dict[str, dict[str, str]]:
    """Describes each of Google's devices on the PCI bus, by its address. Not all of them are TPUs."""
    return {
        device.name: {name: _attribute(device, name) for name in ("device", "subsystem_device", "class")}
        for device in sorted(root.glob("sys/bus/pci/devices/*"))
        if _attribute(device, "vendor") == GOOGLE
    }


def _generation(device: Mapping[str, str]) -> str | None:
    names = {row.pci_device_id: name.partition("-")[0] for name, row in accelerators.table().items()}
    name = (names | _WITHOUT_TYPES).get(device["device"])
    if name in ("v2", "v3"):
        return "v2" if device["subsystem_device"] == _V2_SUBSYSTEM else "v3"
    return name


def _may_be_a_new_chip(device: Mapping[str, str]) -> bool:
    return device["device"] not in _NETWORK_AND_DISK and device["class"][:4] in _CHIP_CLASSES


def _nodes(root: Path) -> tuple[str, ...]:
    def matching(pattern: str) -> list[str]:
        return sorted(f"/{path.relative_to(root)}" for path in root.glob(pattern))

    if old := matching("dev/accel[0-9]*"):
        return tuple(old)
    groups = matching("dev/vfio/[0-9]*")
    return (*groups, *matching("dev/vfio/vfio")) if groups else ()


def detect(root: Path = Path("/")) -> Tpu | None:
    devices = google_devices(root)
    found = [address for address, device in devices.items() if _generation(device)]
    # A chip that is newer than this release is still a TPU, and a job must not quietly take the CPU.
    found = found or [address for address, device in devices.items() if _may_be_a_new_chip(device)]
    if not found:
        return None
    first = devices[found[0]]
    # tpu7x shows each of a chip's two devices as a PCI function.
    chips = len({address.rpartition(".")[0] for address in found})
    return Tpu(_generation(first) or f"unknown ({first['device']})", chips, _nodes(root))
