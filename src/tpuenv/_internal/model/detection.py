"""Detects a TPU from /sys, /dev, /proc, the host's variables and a TPU VM's metadata. It opens no chip.

The smoke suite has this same file as `smoke/model/machine.py`, so it must run on Python 3.9 and import only
the standard library.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

GOOGLE = "0x1ae0"
CHIPS_PER_HOST = 4
"""Each host of a slice with several hosts has this many chips."""
PCI_DEVICE_IDS = {
    "v2": "0x0027",
    "v3": "0x0027",
    "v4": "0x005e",
    "v5litepod": "0x0063",
    "v5p": "0x0062",
    "v6e": "0x006f",
    "tpu7x": "0x0076",
    # jax knows the chips from here on, but the table of accelerators has no type for them.
    "plc": "0x0056",
    "tpu8t": "0x007c",
    "tpu8i": "0x0083",
}
_V2_SUBSYSTEM = "0x004e"
"""v2 and v3 share a device id, and only this subsystem id tells v2 apart."""
_NETWORK_AND_DISK = ("0x0042", "0x001f")
"""Google's network and disk controllers have the same vendor id as its TPUs."""
_CHIP_CLASSES = ("0x12", "0xff", "")
"""A TPU's PCI class is `processing accelerator` or `unassigned`, where /sys shows a class."""
_BOUNDS = re.compile(r"[1-9][0-9]{0,3}(,[1-9][0-9]{0,3}){2}")
_METADATA_SECONDS, _METADATA_BYTES = 2, 1 << 18


def attribute(folder: Path, name: str) -> str:
    """Reads a file of /sys or /proc. One that can't be read counts as empty."""
    try:
        return (folder / name).read_text(errors="replace").strip()
    except OSError:
        return ""


def _may_be_a_new_chip(device: Mapping[str, str]) -> bool:
    return device["device"] not in _NETWORK_AND_DISK and device["class"][:4] in _CHIP_CLASSES


@dataclass(frozen=True)
class Machine:
    root: Path = Path("/")

    def google_devices(self) -> dict[str, dict[str, str]]:
        """Describes each of Google's devices on the PCI bus, by its address. Not all of them are TPUs."""
        return {
            device.name: {name: attribute(device, name) for name in ("device", "subsystem_device", "class")}
            for device in sorted(self.root.glob("sys/bus/pci/devices/*"))
            if attribute(device, "vendor") == GOOGLE
        }

    def _tpus(self) -> dict[str, dict[str, str]]:
        devices = self.google_devices().items()
        known = {address: one for address, one in devices if one["device"] in PCI_DEVICE_IDS.values()}
        # A chip that is newer than this release is still a TPU, and a job must not quietly take the CPU.
        return known or {address: one for address, one in devices if _may_be_a_new_chip(one)}

    def chips(self) -> list[str]:
        """Gives the PCI device id of each TPU. A container sees these even without the device nodes."""
        return [device["device"] for device in self._tpus().values()]

    def chip_count(self) -> int:
        """Counts the chips. A TPU7x is on the bus twice, as two functions of one address."""
        return len({address.rpartition(".")[0] for address in self._tpus()})

    def generation(self) -> str | None:
        """Names the chips as an accelerator's type does, like `v5litepod`, or else by their PCI id."""
        chip = next(iter(self._tpus().values()), None)
        if chip is None:
            return None
        if chip["device"] == PCI_DEVICE_IDS["v2"]:
            return "v2" if chip["subsystem_device"] == _V2_SUBSYSTEM else "v3"
        names = {pci_id: name for name, pci_id in PCI_DEVICE_IDS.items()}
        return names.get(chip["device"], f"unknown ({chip['device']})")

    def nodes(self) -> list[str]:
        """Lists the chips' device nodes. GPUs use /dev/vfio too, so a node alone proves no TPU."""
        paths = list(self.root.glob("dev/accel[0-9]*")) or self.root.glob("dev/vfio/[0-9]*")
        return sorted(f"/{path.relative_to(self.root)}" for path in paths)

    def has_tpu(self) -> bool:
        return bool(self.chips() and self.nodes())

    def holders(self, nodes: Collection[str]) -> list[int]:
        """Lists the processes that have one of these nodes open, as far as this user can see."""
        found = set()
        for process in self.root.glob("proc/[0-9]*"):
            with suppress(OSError):
                for descriptor in (process / "fd").iterdir():
                    with suppress(OSError):
                        if os.readlink(descriptor) in nodes:
                            found.add(int(process.name))
        return sorted(found)

    def metadata(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Gives what a TPU VM's metadata says of its slice, as the variables that GKE would set.

        Only a VM of Google's with chips asks the server, as libtpu does there too.
        """
        is_googles = attribute(self.root, "sys/class/dmi/id/product_name").startswith("Google")
        if not (is_googles and self.chips()) or "TPU_SKIP_MDS_QUERY" in environ:
            return {}
        server = environ.get("GCE_METADATA_IP") or "metadata.google.internal"
        is_loopback = re.fullmatch(r"127(\.[0-9]+){3}(:[0-9]+)?", server)
        if environ.get("TPUENV_INDEX_ONLY", "") not in ("", "0") and not is_loopback:
            return {}
        try:
            return _slice_from_metadata(server)
        except OSError:
            return {}


def _ask(server: str, key: str) -> str:
    """Gives one of the VM's attributes, or nothing if it has none. No proxy or redirect is followed."""
    # This takes long to import, and only a TPU VM needs it.
    import http.client

    try:
        with closing(http.client.HTTPConnection(server, timeout=_METADATA_SECONDS)) as connection:
            path = f"/computeMetadata/v1/instance/attributes/{key}"
            connection.request("GET", path, headers={"Metadata-Flavor": "Google"})
            answer = connection.getresponse()
            text = answer.read(_METADATA_BYTES).decode(errors="replace")
    except (http.client.HTTPException, ValueError, OverflowError) as error:
        raise ConnectionError(error) from None
    return text.strip() if answer.status == http.client.OK else ""


def _slice_from_metadata(server: str) -> dict[str, str]:
    # Each line is like `HOST_BOUNDS: '1,1,4'`. Some VMs start a name with TPU_, and others don't.
    lines = (line.partition(":") for line in _ask(server, "tpu-env").splitlines())
    settings = {name.strip().removeprefix("TPU_"): value.strip(" '\"") for name, _, value in lines}
    # A worker is listed as NAME:ID:ADDRESS, or by its name alone.
    workers = [worker.split(":")[-1] for worker in _ask(server, "worker-network-endpoints").split(",")]
    found = {
        "TPU_ACCELERATOR_TYPE": settings.get("ACCELERATOR_TYPE") or _ask(server, "accelerator-type"),
        "TPU_HOST_BOUNDS": settings.get("HOST_BOUNDS"),
        "TPU_WORKER_HOSTNAMES": ",".join(workers),
        "TPU_WORKER_ID": _ask(server, "agent-worker-number") or settings.get("WORKER_ID"),
        "MEGASCALE_NUM_SLICES": settings.get("MEGASCALE_NUM_SLICES"),
    }
    return {name: value for name, value in found.items() if value}


def described(metadata: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """Gives the variables that describe a host. As for the frameworks, one that is set beats the metadata."""
    return {**metadata, **{name: value for name, value in environ.items() if value}}


def declared_slice(
    generation: str | None, chips: int, sizes: Mapping[str, int], environ: Mapping[str, str]
) -> tuple[str, int] | None:
    """Gives the type and the number of hosts that the variables declare, if a host's chips suit them.

    A host sees only its own chips, so only its variables tell of the others. `sizes` has each type's chips.
    """
    family = {name: size for name, size in sizes.items() if name.startswith(f"{generation}-")}
    hosts = _declared_hosts(chips, family, environ)
    if hosts is None or (hosts > 1 and chips != CHIPS_PER_HOST):
        return None
    return next(((name, hosts) for name, size in family.items() if size == hosts * chips), None)


def _declared_hosts(chips: int, family: Mapping[str, int], environ: Mapping[str, str]) -> int | None:
    """Gives the number of hosts that libtpu will wait for."""
    # The bounds come first, since people set them to use one host of a slice by itself.
    if environ.get("TPU_PROCESS_BOUNDS") == "1,1,1":
        return 1
    if bounds := _BOUNDS.fullmatch(environ.get("TPU_HOST_BOUNDS", "")):
        return math.prod(map(int, bounds[0].split(",")))
    # Colab spells the type `v5e-1`, and the others `v5litepod-1`.
    name = re.sub("^v5(e|lite)-", "v5litepod-", environ.get("TPU_ACCELERATOR_TYPE", "").lower())
    if name in family and family[name] % chips == 0:
        return family[name] // chips
    names = environ.get("TPU_WORKER_HOSTNAMES", "").split(",")
    return len(names) if len(names) > 1 else None
