"""What every engine is asked to do."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.model import machine
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.oci.image import Image
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import OutsideError

SHARED_MEMORY = 16 << 30
ON_CPU = {
    "JAX_PLATFORMS": "cpu",
    "PJRT_DEVICE": "CPU",
    "TPU_SKIP_MDS_QUERY": "1",
    # A container sees the host's chips in /sys, and torch_xla then can't be imported without a type.
    # On the CPU it makes no difference which, and every release can parse this one.
    "TPU_ACCELERATOR_TYPE": "v4-8",
}
_MACHINE_PREFIXES = ("TPU_", "MEGASCALE_", "CLOUD_TPU_", "LIBTPU_")


class Unavailable(OutsideError):
    """This engine can't be used on this machine."""


@dataclass(frozen=True)
class Container:
    """A command to run in an image. With no TPU, it has no network either."""

    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    tpu: Tpu | None = None
    mounts: Sequence[Mount] = ()
    """With any, the command runs as the user who owns them."""
    folder: str = "/"

    @property
    def privileged(self) -> bool:
        """vfio chips are known to work with their device nodes alone; /dev/accel chips are not."""
        return self.tpu is not None and not any(node.startswith("/dev/vfio") for node in self.tpu.nodes)


class Engine(Protocol):
    name: str
    version: str

    def run(self, image: Image, container: Container) -> Outcome: ...


def flags(container: Container) -> list[str]:
    """Gives the container's options, as `podman run` and `docker run` both take them."""
    if container.tpu is None:
        found = ["--network=none"]
    else:
        found = ["--network=host"]
        if container.privileged:
            found.append("--privileged")
        else:
            found += [f"--device={node}" for node in container.tpu.nodes]
            found.append("--cap-add=SYS_RESOURCE")
        found.append("--ulimit=memlock=-1:-1")
    found.append(f"--shm-size={SHARED_MEMORY >> 30}g")
    return found + [f"--env={name}={value}" for name, value in container.env.items()]


def machine_variables(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Gives the variables in which the host describes its TPU. No image has them built in."""
    variables = sorted(machine.corrected_variables(environ).items())
    found = {name: value for name, value in variables if name.startswith(_MACHINE_PREFIXES)}
    # This one names a file outside the image.
    found.pop("TPU_LIBRARY_PATH", None)
    return found
