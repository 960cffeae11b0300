"""What a host's variables say of its notebook service and its slice."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from tpuenv._internal.model import accelerators
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv.errors import InputError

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
_BOUNDS = re.compile(r"[1-9][0-9]{0,3}(,[1-9][0-9]{0,3}){2}")


def platform(environ: Mapping[str, str] = os.environ) -> str | None:
    """Names the notebook service that this runs on, if any."""
    for name, variables in _SERVICES.items():
        if any(variable in environ for variable in variables):
            return name
    return None


def declared_type(environ: Mapping[str, str]) -> Accelerator | None:
    """Colab spells the type `v5e-1`, and the others `v5litepod-1`."""
    with suppress(InputError):
        return accelerators.find(environ.get("TPU_ACCELERATOR_TYPE", ""))
    return None


def declared_hosts(environ: Mapping[str, str], generation: str, chips: int) -> int | None:
    """Gives the number of hosts that libtpu will wait for, as far as the variables tell.

    The smoke suite has the same rules in `model/slices.py`.
    """
    # The bounds come first, since people set them to use one host of a slice by itself.
    if environ.get("TPU_PROCESS_BOUNDS") == "1,1,1":
        return 1
    if bounds := _BOUNDS.fullmatch(environ.get("TPU_HOST_BOUNDS", "")):
        return math.prod(map(int, bounds[0].split(",")))
    row = declared_type(environ)
    if row and row.accelerator_type.startswith(f"{generation}-") and row.chips % chips == 0:
        return row.chips // chips
    names = environ.get("TPU_WORKER_HOSTNAMES", "").split(",")
    return len(names) if len(names) > 1 else None


def corrected(environ: Mapping[str, str]) -> dict[str, str]:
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
