"""This machine's TPU and notebook service, and the variables in which it describes them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from tpuenv._internal.model import accelerators, detection
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.detection import Machine
from tpuenv.errors import OutsideError

CONTROL_NODE = "/dev/vfio/vfio"
"""This node exists wherever the vfio module is loaded, with or without a chip."""
# Only the services set these. People set others anywhere, such as KAGGLE_KEY for Kaggle's client.
# Kaggle comes first, since its images have been built on Colab's and so may have Colab's variables too.
_SERVICES = {
    "kaggle": ("KAGGLE_KERNEL_RUN_TYPE", "KAGGLE_URL_BASE", "KAGGLE_DOCKER_IMAGE", "KAGGLE_CONTAINER_NAME"),
    "colab": (
        "COLAB_RELEASE_TAG",
        "COLAB_BACKEND_VERSION",
        "COLAB_JUPYTER_IP",
        "COLAB_GPU",
        "COLAB_TPU_1VM",
        "COLAB_TPU_ADDR",
    ),
}


@dataclass(frozen=True)
class Tpu:
    generation: str
    chips: int
    nodes: tuple[str, ...]
    """A container needs these device nodes. There are none if no chip has one."""
    metadata: Mapping[str, str] = field(default_factory=dict, compare=False)
    """A TPU VM describes its slice here, and sets no variables."""

    def fits(self, accelerator: Accelerator, environ: Mapping[str, str] = os.environ) -> bool:
        """Says whether this can be one of that accelerator's hosts, by its chips and its description."""
        if declared := self.declared(environ):
            return declared.accelerator_type == accelerator.accelerator_type
        return self._can_be_host_of(accelerator)

    def _can_be_host_of(self, accelerator: Accelerator) -> bool:
        same_chip = accelerator.accelerator_type.partition("-")[0] == self.generation
        return same_chip and accelerator.chips == self.chips * accelerator.hosts

    def declared(self, environ: Mapping[str, str] = os.environ) -> Accelerator | None:
        """Gives the slice that the variables or the metadata describe, if these chips can be part of it."""
        table = accelerators.table()
        sizes = {name: row.chips for name, row in table.items()}
        variables = detection.described(self.metadata, environ)
        if not (found := detection.declared_slice(self.generation, self.chips, sizes, variables)):
            return None
        name, hosts = found
        # Eight chips may be on one host or on two.
        return replace(table[name], hosts=hosts, jax_local_device_count=table[name].jax_device_count // hosts)

    def accelerator(self, environ: Mapping[str, str] = os.environ) -> Accelerator | None:
        """Gives the declared slice, or else the smallest that fits, since a host can't see the others."""
        fitting = (row for row in accelerators.table().values() if self._can_be_host_of(row))
        return self.declared(environ) or next(fitting, None)

    def holders(self, root: Path = Path("/")) -> dict[int, str]:
        """Gives the command line of each process that has a chip open, as far as this user can see."""
        return {
            pid: detection.attribute(root / f"proc/{pid}", "cmdline").replace("\0", " ").strip()
            for pid in Machine(root).holders(set(self.nodes) - {CONTROL_NODE})
        }

    def require_nodes(self, alternative: str) -> None:
        """Fails if the chips have no device nodes. `alternative` is the option that does without them."""
        if self.nodes:
            return
        row = self.accelerator()
        right = f" is {row.runtime_version}" if row and row.runtime_version else " suits the chip"
        raise OutsideError(
            f"This machine has {self}, and no device node for them.",
            f"On a VM, check that its runtime version{right}; in a container, pass the devices in. "
            f"Or: {alternative}.",
        )

    def require_all_chips(self, environ: Mapping[str, str] = os.environ) -> None:
        """Fails if a variable hides some of the chips, which the checks would then find to be missing."""
        for name in ("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES"):
            if environ.get(name) and len(environ[name].split(",")) < self.chips:
                raise OutsideError(
                    f"{name} hides some of this machine's {self}, and a certificate is about all of them.",
                    "Unset it, with TPU_CHIPS_PER_PROCESS_BOUNDS and TPU_PROCESS_BOUNDS. Or: --simulate.",
                )

    def __str__(self) -> str:
        return f"{self.chips} {self.generation} chip{'s' if self.chips > 1 else ''}"


def ancestors() -> list[int]:
    """Gives this process's parent, that one's parent, and so on."""
    import psutil

    return [parent.pid for parent in psutil.Process().parents()]


def expected(accelerator: str) -> Tpu:
    """Describes a host of that type from the table, for a command that will run elsewhere."""
    generation, _ = accelerators.split(accelerator)
    row = accelerators.family(generation)[0]
    return Tpu(generation, row.chips // row.hosts, (row.device_nodes.rstrip("*/"),))


def detect(root: Path = Path("/")) -> Tpu | None:
    machine = Machine(root)
    if (generation := machine.generation()) is None:
        return None
    nodes = machine.nodes()
    if nodes and nodes[0].startswith("/dev/vfio") and (root / CONTROL_NODE[1:]).exists():
        nodes.append(CONTROL_NODE)
    return Tpu(generation, machine.chip_count(), tuple(nodes), machine.metadata(os.environ))


def platform(environ: Mapping[str, str] = os.environ) -> str | None:
    """Names the notebook service that this runs on, if any."""
    for name, variables in _SERVICES.items():
        if any(variable in environ for variable in variables):
            return name
    return None


def corrected_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Gives the variables without the values of Kaggle and Colab that break `xmp.spawn`.

    A prefix's own Python does the same as it starts, in `prefix/inside/startup.py`.
    """
    found = dict(environ)
    addresses = found.get("TPU_PROCESS_ADDRESSES")
    # Kaggle describes one process, and torch_xla would give that description to every worker.
    if addresses == "local" or (addresses is None and "KAGGLE_KERNEL_RUN_TYPE" in found):
        found.pop("TPU_PROCESS_ADDRESSES", None)
        if task := found.pop("CLOUD_TPU_TASK_ID", None):
            found.setdefault("TPU_WORKER_ID", task)
    # Colab gives its one chip the bounds of four, from which torch_xla would count four workers.
    if found.get("TPU_ACCELERATOR_TYPE", "").endswith("-1") and "TPU_CHIPS_PER_HOST_BOUNDS" in found:
        found["TPU_CHIPS_PER_HOST_BOUNDS"] = "1,1,1"
    return found
