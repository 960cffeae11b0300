"""The container that every engine is asked to run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.model import machine
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import OutsideError

if TYPE_CHECKING:
    from tpuenv._internal.oci.image import Image

OWN_FAILURE = 125
"""Both engines end with this status when they fail, and not the container's command."""
Network = Literal["none", "default", "host"]
ON_CPU = {
    "JAX_PLATFORMS": "cpu",
    "PJRT_DEVICE": "CPU",
    "TPU_SKIP_MDS_QUERY": "1",
    # A container sees the host's chips in /sys, and torch_xla then can't be imported without a type.
    # On the CPU it makes no difference which, and every release can parse this one.
    "TPU_ACCELERATOR_TYPE": "v4-8",
}
_MACHINE_PREFIXES = ("TPU_", "MEGASCALE_", "CLOUD_TPU_", "LIBTPU_", "GCE_METADATA_IP")


class Unavailable(OutsideError):
    """This engine can't be used on this machine."""


@dataclass(frozen=True)
class Container:
    """A command to run in an image."""

    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    tpu: Tpu | None = None
    mounts: Sequence[Mount] = ()
    """If there are any, the command runs as the user who owns them."""
    folder: str = "/"
    network: Network = "none"
    """A container with a TPU has the host's network whatever this says, since libtpu needs it."""
    inherited: Sequence[str] = ()
    """These variables come from our environment. They may be secrets, so no command line has their values."""


class Engine(Protocol):
    name: str
    version: str

    def run(self, image: "Image", container: Container) -> Outcome: ...


def machine_variables(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Gives the variables in which the host describes its TPU. No image has them built in."""
    variables = sorted(machine.corrected_variables(environ).items())
    found = {name: value for name, value in variables if name.startswith(_MACHINE_PREFIXES)}
    # This one names a file outside the image.
    found.pop("TPU_LIBRARY_PATH", None)
    return found
