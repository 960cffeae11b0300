"""The facts about this machine that explain a result. No chip is opened, and no server is asked."""

import os
import platform
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tpuenv._internal.model import machine
from tpuenv._internal.model.detection import Machine
from tpuenv._internal.model.machine import Tpu

_OF_INTEREST = ("TPU_", "CLOUD_TPU_", "LIBTPU_", "MEGASCALE_", "PJRT_", "JAX_", "XLA_", "XRT_")
# Any other variable of interest is listed without its value, since we can't know what it holds.
_WITH_VALUE = frozenset(
    {
        "CLOUD_TPU_TASK_ID",
        "JAX_PLATFORMS",
        "LIBTPU_INIT_ARGS",
        "MEGASCALE_NUM_SLICES",
        "MEGASCALE_SLICE_ID",
        "PJRT_DEVICE",
        "TPU_ACCELERATOR_TYPE",
        "TPU_CHIPS_PER_HOST_BOUNDS",
        "TPU_CHIPS_PER_PROCESS_BOUNDS",
        "TPU_HOST_BOUNDS",
        "TPU_LIBRARY_PATH",
        "TPU_PROCESS_ADDRESSES",
        "TPU_PROCESS_BOUNDS",
        "TPU_SKIP_MDS_QUERY",
        "TPU_TOPOLOGY",
        "TPU_VISIBLE_CHIPS",
        "TPU_WORKER_HOSTNAMES",
        "TPU_WORKER_ID",
        "XLA_FLAGS",
    }
)


def describe(cache: Path, environ: Mapping[str, str] = os.environ, root: Path = Path("/")) -> dict[str, Any]:
    tpu = machine.detect(root)
    nodes = sorted([*root.glob("dev/accel*"), *root.glob("dev/vfio/*")])
    existing = next(folder for folder in (cache, *cache.parents) if os.path.isdir(folder))
    return {
        "notebook": machine.platform(environ),
        "tpu": _of_tpu(tpu, environ, root) if tpu else None,
        "pci": Machine(root).google_devices(),
        "can_open": {f"/{node.relative_to(root)}": os.access(node, os.R_OK | os.W_OK) for node in nodes},
        "variables": {
            name: value if name in _WITH_VALUE else None
            for name, value in sorted(environ.items())
            if name.startswith(_OF_INTEREST)
        },
        "system": platform.platform(),
        "distribution": _distribution(),
        "python": platform.python_version(),
        "is_root": os.name == "posix" and os.geteuid() == 0,
        "in_container": (root / ".dockerenv").exists() or "KUBERNETES_SERVICE_HOST" in environ,
        "memory_bytes": psutil.virtual_memory().total,
        "lockable_bytes": _lockable_bytes(),
        "free_bytes_for_cache": shutil.disk_usage(existing).free,
    }


def _of_tpu(tpu: Tpu, environ: Mapping[str, str], root: Path) -> dict[str, Any]:
    row = tpu.accelerator(environ)
    return {
        "generation": tpu.generation,
        "chips": tpu.chips,
        "accelerator": row.accelerator_type if row else None,
        "hosts": row.hosts if row else None,
        # A command line may hold a secret, so the processes go by number.
        "held_by": sorted(tpu.holders(root)),
    }


def _distribution() -> str | None:
    with suppress(OSError):
        return platform.freedesktop_os_release().get("PRETTY_NAME")
    return None


def _lockable_bytes() -> int | None:
    """libtpu pins memory, and fails under a low limit. -1 stands for no limit, and only Linux says."""
    if not psutil.LINUX:
        return None
    soft_limit, _ = psutil.Process().rlimit(psutil.RLIMIT_MEMLOCK)
    return int(soft_limit)
