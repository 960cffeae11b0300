"""What /sys, /dev and /proc say about TPUs. Nothing here opens a device."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

GOOGLE = "0x1ae0"
# Google's network and disk controllers share the vendor id, and GPUs use /dev/vfio too.
TPU_DEVICE_IDS = frozenset(
    {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x007c", "0x0083"}
)
_NETWORK_AND_DISK = ("0x0042", "0x001f")
# A TPU's PCI class is `processing accelerator` or `unassigned`, where /sys shows a class.
_CHIP_CLASSES = ("0x12", "0xff", "")
# v2 and v3 share a device id, and only this subsystem id tells v2 apart.
_V2_SUBSYSTEM = "0x004e"


def _attribute(device: Path, name: str) -> str:
    try:
        return (device / name).read_text().strip()
    except OSError:
        return ""


def _may_be_a_new_chip(device: Path) -> bool:
    is_other = _attribute(device, "device") in _NETWORK_AND_DISK
    return not is_other and _attribute(device, "class")[:4] in _CHIP_CLASSES


@dataclass(frozen=True)
class Machine:
    root: Path = Path("/")

    def _devices(self) -> list[Path]:
        bus = sorted(self.root.glob("sys/bus/pci/devices/*"))
        googles = [device for device in bus if _attribute(device, "vendor") == GOOGLE]
        known = [device for device in googles if _attribute(device, "device") in TPU_DEVICE_IDS]
        # A chip that is newer than the suite is still a TPU, and the checks must not quietly take the CPU.
        return known or list(filter(_may_be_a_new_chip, googles))

    def chips(self) -> list[str]:
        """The PCI device id of each TPU on the bus. A container sees these even without the nodes."""
        return [_attribute(device, "device") for device in self._devices()]

    def chip_count(self) -> int:
        """A TPU7x is on the bus twice, as two functions of one address."""
        return len({device.name.rpartition(".")[0] for device in self._devices()})

    def has_v2(self) -> bool:
        return any(_attribute(device, "subsystem_device") == _V2_SUBSYSTEM for device in self._devices())

    def nodes(self) -> list[str]:
        paths = [*self.root.glob("dev/accel[0-9]*"), *self.root.glob("dev/vfio/[0-9]*")]
        return sorted(f"/{path.relative_to(self.root)}" for path in paths)

    def has_tpu(self) -> bool:
        return bool(self.chips() and self.nodes())

    def holders(self) -> list[int]:
        """Processes with a device node open, as far as this user and PID namespace can see."""
        nodes = set(self.nodes())
        found = set()
        for process in self.root.glob("proc/[0-9]*"):
            with contextlib.suppress(OSError):
                for descriptor in (process / "fd").iterdir():
                    with contextlib.suppress(OSError):
                        if os.readlink(descriptor) in nodes:
                            found.add(int(process.name))
        return sorted(found)
