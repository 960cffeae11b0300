"""What a host of an accelerator shows of its chips: files in /sys and /dev, and variables."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

from ..model import topology
from ..model.machine import GOOGLE
from ..model.spec import Accelerator
from . import hardware

BUS = "/sys/bus/pci/devices"
_OLD_NODES = ("v2", "v3", "v4")
# v2 and v3 have one device id, and differ in this one.
_SUBSYSTEMS = {"v2": "0x004e", "v3": "0x004f"}


def on_host(accelerator: Accelerator) -> list[str]:
    """The PCI addresses on one host. torch_xla starts a worker for each."""
    chips = math.prod(topology.sides(accelerator)) // accelerator.hosts
    # A TPU7x chip shows each of its two devices as a function.
    functions = 2 if hardware.family(accelerator) == "tpu7x" else 1
    return [f"0000:00:{4 + chip:02x}.{function}" for chip in range(chips) for function in range(functions)]


def write(accelerator: Accelerator, root: Path) -> None:
    """Writes the files below `root`, which stands for `/`. A device node is an empty file."""
    family = hardware.family(accelerator)
    (root / ("dev" if family in _OLD_NODES else "dev/vfio")).mkdir(parents=True)
    for number, address in enumerate(on_host(accelerator)):
        device = root / BUS.lstrip("/") / address
        device.mkdir(parents=True)
        attributes = {
            "vendor": GOOGLE,
            "device": accelerator.pci_device_id,
            "subsystem_vendor": GOOGLE,
            "subsystem_device": _SUBSYSTEMS.get(family, "0x0000"),
            "class": "0xff0000",
            "numa_node": "0",
        }
        for name, value in attributes.items():
            (device / name).write_text(f"{value}\n")
        if family in _OLD_NODES:
            (root / f"dev/accel{number}").touch()
        else:
            (root / f"dev/vfio/{number}").touch()
            (root / "dev/vfio/vfio").touch()
            (device / "iommu_group").symlink_to(f"../../../../kernel/iommu_groups/{number}")


def variables(accelerator: Accelerator) -> Mapping[str, str]:
    """They describe the whole slice, and name this host as its only worker."""
    on_one_host = topology.host_bounds(accelerator)
    hosts = [side // part for side, part in zip(topology.sides(accelerator), on_one_host)]
    return {
        "TPU_ACCELERATOR_TYPE": accelerator.name,
        "TPU_CHIPS_PER_HOST_BOUNDS": ",".join(map(str, on_one_host)),
        "TPU_HOST_BOUNDS": ",".join(map(str, hosts)),
        # vLLM's plugin asks the metadata server for this one, whatever TPU_SKIP_MDS_QUERY says.
        "TPU_NAME": "virtual",
        "TPU_WORKER_HOSTNAMES": "localhost",
        "TPU_WORKER_ID": "0",
        "TPU_SKIP_MDS_QUERY": "1",
    }
