"""The values that a cause in `data/symptoms/` can name, such as `{stack}`."""

import shlex
from collections.abc import Callable

import tomli
from packaging.version import Version

from tpuenv._internal.doctor import projects, stacks
from tpuenv._internal.doctor.context import CPU_TORCH, NEWEST, Context
from tpuenv._internal.doctor.report import Hit
from tpuenv._internal.model import accelerators
from tpuenv._internal.utils import places


def _topology(row: accelerators.Accelerator) -> str:
    bounds = {1: "1,1,1", 4: "2,2,1", 8: "2,4,1"}[row.chips // row.hosts]
    return (
        f"export TPU_SKIP_MDS_QUERY=1 TPU_ACCELERATOR_TYPE={row.accelerator_type} TPU_WORKER_ID=0"
        f" TPU_WORKER_HOSTNAMES=localhost TPU_HOST_BOUNDS=1,1,1 TPU_CHIPS_PER_HOST_BOUNDS={bounds}"
        f"  # for one host of a {row.accelerator_type}"
    )


def _system_package(context: Context, library: str) -> str:
    known = tomli.loads((places.DATA / "libraries.toml").read_text(encoding="utf-8"))
    if library.startswith(("libcu", "libnv", "libnccl")):
        # Where the rest of CUDA is there already, installing torch again brings the part that is missing.
        if any(name.startswith("nvidia-") for name in context.installed):
            return context.install("torch-xla")
        return f"{context.install('torch-xla')} --force-reinstall --extra-index-url {CPU_TORCH}"
    if package := known.get(library.partition(".so")[0] + ".so"):
        return f"sudo apt-get update && sudo apt-get install -y {package}"
    search = shlex.join(["apt-file", "search", library])
    return f"sudo apt-get install -y apt-file && sudo apt-file update && {search}"


def value(context: Context, name: str, hit: Hit) -> str:
    """Gives the text that stands for `{name}` in a cause."""
    row = context.accelerator or accelerators.find("v4-8")
    packages = list(dict.fromkeys(map(projects.distribution, reversed(hit.frames))))
    numpy = context.report.versions.get("numpy")
    values: dict[str, Callable[[], str]] = {
        "framework": lambda: context.framework,
        "jax": lambda: context.matched_set("jax"),
        "torch_xla": lambda: context.matched_set("torch-xla"),
        "stack": lambda: context.matched_set(context.framework),
        "newest": lambda: context.install(context.framework, NEWEST, runtime=True),
        "vllm": lambda: stacks.vllm(context.installed),
        "tensorflow": lambda: stacks.tensorflow(context.installed),
        "flax_models": lambda: context.install_beside("transformers<5"),
        "switch": context.switch,
        "culprit": lambda: packages[0] if packages else "",
        "upgrade": lambda: context.upgrade(packages),
        "provider": lambda: packages[1] if packages[1:] else "",
        "newer_numpy": lambda: "numpy" if numpy and numpy >= Version("1.26") else "'numpy<2'",
        "system_package": lambda: _system_package(context, hit.groups.get("library", "")),
        "holder": lambda: (
            f"ps -fp {hit.groups['pid']}  # then, if it may end: kill {hit.groups['pid']}"
            if "pid" in hit.groups
            else "sudo lsof -w /dev/accel* /dev/vfio/*  # then end the process that it names"
        ),
        "devices": lambda: "ls -l /dev/accel* /dev/vfio/*",
        "container": lambda: (
            "docker run --privileged --network=host --shm-size=16g --ulimit memlock=-1 IMAGE"
        ),
        "everywhere": lambda: "gcloud compute tpus tpu-vm ssh NAME --worker=all --command='python train.py'",
        "create_vm": lambda: (
            f"gcloud compute tpus tpu-vm create NAME --accelerator-type={row.accelerator_type}"
            f" --version={row.runtime_version}"
        ),
        "topology": lambda: _topology(row),
    }
    return values[name]() if name in values else hit.groups.get(name, "")
