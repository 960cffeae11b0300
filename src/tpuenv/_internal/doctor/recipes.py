"""The fixes that a cause in `data/symptoms/` names with `use`, because they depend on the report."""

import shlex
from collections.abc import Callable, Iterable, Iterator

import tomli
from msgspec.structs import replace
from packaging.version import Version

from tpuenv._internal.compat import chips, matched
from tpuenv._internal.compat.releases import STACK
from tpuenv._internal.doctor import installs, projects, stacks
from tpuenv._internal.doctor.context import Context
from tpuenv._internal.doctor.fix import ANY_RUNTIME, ANY_TYPE, CPU_TORCH, Fix
from tpuenv._internal.doctor.report import Hit
from tpuenv._internal.model import accelerators
from tpuenv._internal.utils import places

_LAUNCHERS = ("accelerate", "lightning", "pytorch-lightning", "transformers")
_CHIP_BOUNDS = {1: "1,1,1", 4: "2,2,1", 8: "2,4,1"}


def traceback(hit: Hit) -> list[str]:
    """Names the projects that the traceback before a line went through, innermost first."""
    return list(dict.fromkeys(map(projects.distribution, reversed(hit.frames))))


def named(name: str, context: Context, hit: Hit) -> Iterable[Fix]:
    """Gives a recipe's fixes, best first."""
    framework = context.framework
    recipes: dict[str, Callable[[], Iterable[Fix]]] = {
        "jax": lambda: installs.matched_sets(context, "jax"),
        "torch": lambda: _torch(context),
        "stack": lambda: installs.matched_sets(context, framework) if framework in context.shown else [],
        "fresh-libtpu": lambda: map(installs.with_one_libtpu, named("stack", context, hit)),
        "later": lambda: installs.later_set(context, framework),
        "newest": lambda: [installs.newest(context, framework)],
        "from-index": lambda: _from_index(context),
        "for-chip": lambda: for_chip(context, framework),
        "upgrade": lambda: installs.upgrades(context, traceback(hit)),
        "launcher": lambda: _launcher(context, hit),
        "beside": lambda: [installs.beside(context)],
        "vllm": lambda: [stacks.vllm(context.installed)],
        "tensorflow": lambda: [stacks.tensorflow(context.installed)],
        "no-tensorflow": lambda: _no_tensorflow(context),
        "newer-numpy": lambda: _newer_numpy(context),
        "system-package": lambda: _system_package(context, hit.groups.get("library", "")),
        "switch": lambda: [Fix(target=context.target() or "")],
        "holder": lambda: [_holder(hit)],
        "devices": lambda: _devices(context),
        "container": lambda: _container(context),
        "everywhere": lambda: [_everywhere(context)],
        "create-vm": lambda: [_create_vm(context)],
        "topology": lambda: [_topology(context)],
    }
    return recipes[name]()


def for_chip(context: Context, framework: str) -> Iterator[Fix]:
    """Installs a framework and a libtpu that know the report's chip."""
    own = context.installed.get(framework)
    if own and not chips.is_too_old(framework, own, context.generation):
        yield from map(installs.with_one_libtpu, installs.matched_sets(context, framework))
    else:
        yield installs.with_one_libtpu(installs.newest(context, framework))


def _from_index(context: Context) -> Iterator[Fix]:
    """Takes a release in place of a framework's wheel that is gone, or is for another Python."""
    framework = context.framework
    own = context.installed.get(framework)
    if own and context.python and own >= matched.available(framework)[0]:
        yield installs.own_set(context, framework, runtime=True)
    asked = [one for command in context.report.demands.commands for one in command.requirements.values()]
    # The newest release would undo the pins of the report's own commands.
    if not any(one.name in STACK and one.specifier for one in asked):
        yield installs.newest(context, framework)


def _torch(context: Context) -> Iterator[Fix]:
    """Makes torch match the extensions that were compiled against it."""
    installed = context.installed
    # Named with no version, these follow the torch that is asked for.
    followers = tuple(name for name in ("torchvision", "torchaudio") if name in context.shown)
    if "torch-xla" in context.shown and "torch-xla" not in installed:
        yield Fix(installs=("torch",), holds=followers, in_step_with="torch_xla")
    elif followers and not installed.keys() & {"torch", "torch-xla"}:
        yield _again(Fix(installs=("torch",), holds=followers, in_step_with="torch", options=(CPU_TORCH,)))
    sets = list(installs.matched_sets(context, "torch-xla"))
    if "skew" in context.facts or not installed.keys() >= {"torch", "torch-xla"}:
        yield from sets
    # The versions match, so one of them is another build of its release.
    yield from (_again(fix) for fix in sets if installed.keys() & {"torch", "torch-xla"})


def _again(fix: Fix) -> Fix:
    return replace(fix, options=("--force-reinstall", *fix.options))


def _launcher(context: Context, hit: Hit) -> Iterator[Fix]:
    if found := [name for name in traceback(hit) if name in _LAUNCHERS]:
        yield installs.beside(context, found[0], upgrade=True)


def _no_tensorflow(context: Context) -> Iterator[Fix]:
    """Keeps TensorFlow off the TPU. Beside a recent torch_xla, even its CPU build crashes."""
    if context.shown.isdisjoint({"jax", "torch-xla", "transformers"}):
        return
    torch_xla = context.installed.get("torch-xla")
    if "torch-xla" not in context.shown or (torch_xla and torch_xla < Version("2.8")):
        own = context.installed.get("tensorflow")
        wanted = f"tensorflow-cpu=={own.major}.{own.minor}.*" if own else "tensorflow-cpu"
        yield replace(installs.beside(context, wanted), removes=stacks.TENSORFLOWS)
    yield Fix(removes=stacks.TENSORFLOWS)


def _newer_numpy(context: Context) -> Iterator[Fix]:
    own = context.installed.get("numpy")
    if own is None or own < Version("1.26"):
        yield Fix(installs=("numpy<2",), upgrade=True)
    yield Fix(installs=("numpy",), upgrade=True)


def _system_package(context: Context, library: str) -> Iterator[Fix]:
    packages = tomli.loads((places.DATA / "libraries.toml").read_text(encoding="utf-8"))
    if library.startswith(("libcu", "libnv", "libnccl")):
        yield from _cpu_build(context)
    elif package := packages.get(library.partition(".so")[0] + ".so"):
        yield Fix(runs=f"sudo apt-get update && sudo apt-get install -y {package}")
    else:
        search = shlex.join(["apt-file", "search", library])
        yield Fix(runs=f"sudo apt-get install -y apt-file && sudo apt-file update && {search}")


def _cpu_build(context: Context) -> Iterator[Fix]:
    """Replaces a build that links against CUDA."""
    if "vllm" in context.facts and "vllm-tpu" not in context.installed:
        yield stacks.vllm(context.installed)
    sets = list(installs.matched_sets(context, "torch-xla")) if "torch" in context.installed else []
    # Where the rest of CUDA is there already, installing torch again brings the part that is missing.
    if any(name.startswith("nvidia-") for name in context.installed):
        yield from sets
    for fix in sets or [Fix(installs=("torch",), in_step_with="torch")]:
        yield _again(fix if CPU_TORCH in fix.options else replace(fix, options=(*fix.options, CPU_TORCH)))


def _holder(hit: Hit) -> Fix:
    if pid := hit.groups.get("pid"):
        return Fix(runs=f"ps -fp {pid}", advice=f"Then, if it may end: kill {pid}")
    advice = "Then end the process that it names. In a notebook, restart the kernel."
    return Fix(runs="sudo lsof -w /dev/accel* /dev/vfio/*", advice=advice)


def _devices(context: Context) -> Iterator[Fix]:
    if "not-linux" in context.facts:
        yield Fix(sets={"JAX_PLATFORMS": "cpu", "PJRT_DEVICE": "CPU"}, advice="This machine has no TPU.")
    if "notebook" in context.facts:
        yield Fix(advice="Choose the TPU as the notebook's accelerator, and start a new session.")
    if "container" in context.facts:
        yield from _container(context)
    advice = (
        "If it lists none, run on a TPU VM: choose the TPU in a notebook, "
        "give a container --privileged, or create a faulty VM again."
    )
    yield Fix(runs="ls -l /dev/accel* /dev/vfio/*", advice=advice)


def _container(context: Context) -> Iterator[Fix]:
    if "kubernetes" in context.facts:
        yield Fix(advice="Have the pod request all of its node's chips, as google.com/tpu under `limits`.")
    elif not {"privileged", "host-network"} <= context.facts:
        yield Fix(runs="docker run --privileged --network=host --shm-size=16g --ulimit memlock=-1 IMAGE")


def _everywhere(context: Context) -> Fix:
    ssh = "gcloud compute tpus tpu-vm ssh NAME --worker=all"
    if "on-all-workers" in context.facts:
        advice = (
            "End what an earlier run left, and start again. If one worker fails first, its log has the cause."
        )
        return Fix(runs=f"{ssh} --command='sudo lsof -w /dev/accel* /dev/vfio/*'", advice=advice)
    return Fix(runs=f"{ssh} --command='python train.py'")


def _create_vm(context: Context) -> Fix:
    accelerator = context.accelerator.accelerator_type if context.accelerator else ANY_TYPE
    if context.generation:
        return Fix(creates=(accelerator, context.runtime_version))
    runtimes = (f"{accelerators.family(x)[0].runtime_version} for {x}" for x in ("v4", "v5e", "v5p", "v6e"))
    return Fix(creates=(accelerator, ANY_RUNTIME), advice=f"{ANY_RUNTIME} is {', '.join(runtimes)}.")


def _topology(context: Context) -> Fix:
    row = context.accelerator
    variables = {
        "TPU_SKIP_MDS_QUERY": "1",
        "TPU_ACCELERATOR_TYPE": row.accelerator_type if row else ANY_TYPE,
        "TPU_WORKER_ID": "0",
        "TPU_WORKER_HOSTNAMES": "localhost",
        "TPU_HOST_BOUNDS": "1,1,1",
        "TPU_CHIPS_PER_HOST_BOUNDS": _CHIP_BOUNDS[row.chips // row.hosts] if row else "BOUNDS",
    }
    if row:
        return Fix(sets=variables, advice=f"These are for one host of a {row.accelerator_type}.")
    bounds = " or ".join(f"{value} ({count})" for count, value in _CHIP_BOUNDS.items())
    return Fix(
        sets=variables, advice=f"{ANY_TYPE} is like v6e-8, and by the host's chips, BOUNDS is {bounds}."
    )
