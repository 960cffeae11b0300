"""The variables that a probe runs under."""

from __future__ import annotations

import os
import pwd
import re
from collections.abc import Mapping
from pathlib import Path

from ..model.spec import Accelerator

# These change a probe's arithmetic or its way of using devices, which the probe must decide itself.
_OVERRIDES = frozenset(
    {
        "JAX_DISABLE_JIT",
        "JAX_ENABLE_X64",
        "JAX_NUM_CPU_DEVICES",
        "JAX_PLATFORM_NAME",
        "XLA_DOWNCAST_BF16",
        "XLA_USE_BF16",
        "XLA_USE_SPMD",
    }
)
_SLICE_PREFIXES = ("TPU_", "CLOUD_TPU_", "MEGASCALE_", "PJRT_", "XRT_")
# jax takes each of these that is unset from a VM's metadata, which describes all the slices.
_ONE_SLICE = {"MEGASCALE_NUM_SLICES": "1", "MEGASCALE_SLICE_ID": "0", "MEGASCALE_COORDINATOR_ADDRESS": ""}


def simulated(base: Mapping[str, str], accelerator: Accelerator, devices: int = 1) -> dict[str, str]:
    """Gives variables for CPU devices only, whatever the machine holds and the caller has set."""
    inherited = {
        name: value
        for name, value in base.items()
        if name not in _OVERRIDES and (name == "TPU_LIBRARY_PATH" or not name.startswith(_SLICE_PREFIXES))
    }
    flags = re.sub(r"--xla_force_host_platform_device_count=\S*", "", base.get("XLA_FLAGS", "")).split()
    return {
        **inherited,
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": " ".join([*flags, f"--xla_force_host_platform_device_count={devices}"]),
        "PJRT_DEVICE": "CPU",
        "CPU_NUM_DEVICES": str(devices),
        # TensorFlow's TPU builds otherwise take the chip as they are imported.
        "TPU_LOAD_LIBRARY": "0",
        "TPU_SKIP_MDS_QUERY": "1",
        # Importing torch_xla with a chip on the PCI bus looks the type up, even for PJRT_DEVICE=CPU.
        # Before 2.9 it can't parse a name like tpu7x-8.
        "TPU_ACCELERATOR_TYPE": accelerator.name if accelerator.name.startswith("v") else "v4-8",
        # vLLM's plugin asks the metadata server for each of these that is unset, as it is imported.
        "TPU_NAME": "simulated",
        "TPU_WORKER_ID": "0",
    }


def compiling(base: Mapping[str, str], accelerator: Accelerator, devices: int) -> dict[str, str]:
    """Gives variables for simulated devices, and for a libtpu that shares nothing with a running job."""
    env = simulated(base, accelerator, devices)
    del env["TPU_LOAD_LIBRARY"], env["TPU_NAME"], env["TPU_WORKER_ID"]
    return {
        **env,
        "TPU_ACCELERATOR_TYPE": accelerator.name,
        # Otherwise libtpu takes /tmp/libtpu_lockfile, which a job holds or will need.
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        # Logs go to the probe's own folder. In /tmp/tpu_logs, they would replace a running job's links.
        "TPU_LOG_DIR": ".",
        "TMPDIR": ".",
        # libtpu logs an error without it, which would mislead the reader of a real failure.
        "TPU_WORKER_HOSTNAMES": "localhost",
        # Both frameworks turn this on when they see a chip on the PCI bus.
        "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
        # A cached executable would prove nothing about the compiler.
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }


def hardware(base: Mapping[str, str]) -> dict[str, str]:
    """Keeps the machine's own topology variables, and tells both frameworks to insist on the TPU."""
    inherited = {name: value for name, value in base.items() if name not in _OVERRIDES}
    if base.get("MEGASCALE_NUM_SLICES", "1") != "1":
        # The checks count the devices of one slice, so each of several slices runs them by itself.
        inherited = {name: value for name, value in inherited.items() if not name.startswith("MEGASCALE_")}
        inherited.update(_ONE_SLICE)
    return {**inherited, "JAX_PLATFORMS": "tpu,cpu", "PJRT_DEVICE": "TPU"}


def for_any_user(base: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Give a name and a writable home to a user who has none, as under `docker run --user 1234`."""
    env = dict(base)
    if not os.access(env.get("HOME", ""), os.W_OK):
        env["HOME"] = str(scratch)
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        env.setdefault("USER", f"uid{os.getuid()}")
    return env
