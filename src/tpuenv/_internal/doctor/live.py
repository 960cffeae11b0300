"""Examines this machine, and records each thing found as the symptom that it would cause."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.doctor.interpreter import Interpreter
from tpuenv._internal.doctor.report import Hit, Report
from tpuenv._internal.model import machine
from tpuenv._internal.utils import parallel, process, ui

_MODULES = {
    **{name: name for name in ("numpy", "jax", "flax", "optax", "chex", "equinox", "torch", "torchvision")},
    "dm-haiku": "haiku",
    "orbax-checkpoint": "orbax.checkpoint",
    "torch-xla": "torch_xla",
    "transformers": "transformers",
}
_LOCK_FILE = "tmp/libtpu_lockfile"


def examine(
    python: Interpreter, seconds: int, root: Path = Path("/"), environ: Mapping[str, str] = os.environ
) -> Report:
    report, installed = Report(), python.distributions()
    modules = [[module] for name, module in _MODULES.items() if name in installed]
    if "torch-xla" in installed and any(python.files("tensorflow")):
        modules.append(["tensorflow", "torch_xla"])
    ui.say(f"Examining {python.path} (Python {python.version}), with {ui.count(len(modules), 'import')}")
    failures = parallel.each(lambda names: python.failure(names, seconds), modules, parallel.cores())
    for failure in failures:
        report.read(failure)
    report.read("\n".join(_conflicts(installed)))
    versions = {name: found.version or "" for name, found in installed.items()}
    report.versions.replace_with(versions | {"python": python.version})
    report.own_runtime = any(python.files("torch_xla/lib/libtpu.so"))
    facts = {"live": ""}
    if failed := next(filter(None, failures), None):
        facts["import-failed"] = process.tail(failed.encode(errors="replace"), 3)
    if python.is_made_by_uv:
        facts["uv"] = "uv made this environment."
    facts.update(_of_chips(root, report, environ))
    facts.update(_of_variables(environ, installed))
    needs_type = "chips" in facts and "torch-xla" in installed and environ.get("TPU_SKIP_MDS_QUERY")
    if needs_type and not environ.get("TPU_ACCELERATOR_TYPE"):
        facts["no-type"] = "TPU_SKIP_MDS_QUERY is set, and TPU_ACCELERATOR_TYPE is not."
    if platform := machine.platform(environ):
        facts[platform] = platform
    if (root / ".dockerenv").exists() or "KUBERNETES_SERVICE_HOST" in environ:
        facts["container"] = "a container"
    if installed.keys() & set(LIBTPUS) and not any(python.files("libtpu/libtpu.so")):
        facts["no-libtpu"] = "The libtpu package has no libtpu.so."
    if not installed.keys() & {"jax", "torch-xla"}:
        facts["no-framework"] = f"{python.path} has neither jax nor torch_xla."
    report.hits |= {name: Hit(line) for name, line in facts.items()}
    return report


def _conflicts(installed: Mapping[str, Distribution]) -> Iterator[str]:
    """Lists the declared bounds that the installed packages break, in pip's wording."""
    for name in _MODULES.keys() & installed.keys():
        for line in installed[name].requires or ():
            with suppress(ValueError, TypeError):
                wanted = Requirement(line)
                other = installed.get(canonicalize_name(wanted.name))
                if not other or wanted.marker:
                    continue
                if not wanted.specifier.contains(other.version, prereleases=True):
                    yield f"{name} requires {wanted.name}{wanted.specifier}, but you have {other.version}"


def _of_chips(root: Path, report: Report, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    if (tpu := machine.detect(root)) is None:
        yield "no-chips", "The PCI bus has no TPU."
        return
    yield "chips", str(tpu)
    if row := tpu.accelerator(environ):
        report.machine["accelerator"] = row.accelerator_type
    else:
        yield "unlisted-chips", f"The PCI bus has {tpu}."
    if not tpu.nodes:
        yield "no-device", f"The PCI bus has {tpu}, and /dev has no node for them."
        if (root / machine.CONTROL_NODE[1:]).exists():
            yield "only-control-node", f"/dev/vfio holds only {machine.CONTROL_NODE}."
    if closed := [node for node in tpu.nodes if not os.access(root / node[1:], os.R_OK | os.W_OK)]:
        yield "denied", f"This user may not open {', '.join(closed)}."
    if holders := tpu.holders(root):
        pid, command = next(iter(holders.items()))
        report.hits["held"] = Hit(
            ui.plain(f"Process {pid} has the TPU open: {command[:120]}"), {"pid": str(pid)}
        )
    if (root / _LOCK_FILE).exists() and "held" not in report.hits:
        symptom = "old-lock-file" if os.access(root / _LOCK_FILE, os.W_OK) else "lock-file"
        yield symptom, f"/{_LOCK_FILE} exists, and no visible process has the TPU."


def _of_variables(
    environ: Mapping[str, str], installed: Mapping[str, Distribution]
) -> Iterator[tuple[str, str]]:
    def said(name: str) -> str:
        return ui.plain(f"{name}={environ[name][:200]}")

    if path := environ.get("TPU_LIBRARY_PATH"):
        yield "library-path" if os.path.exists(path) else "lost-library-path", said("TPU_LIBRARY_PATH")
    if environ.get("TPU_PROCESS_ADDRESSES") == "local" and "torch-xla" in installed:
        yield "kaggle-addresses", said("TPU_PROCESS_ADDRESSES")
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "PJRT_DEVICE"):
        if environ.get(name) and "tpu" not in environ[name].lower():
            yield "other-platform", said(name)
    for name in environ.keys() & {"XRT_TPU_CONFIG", "COLAB_TPU_ADDR"}:
        yield "old-variable", said(name)
    if " " in environ.get("TPU_WORKER_HOSTNAMES", "").strip():
        yield "bad-hostnames", said("TPU_WORKER_HOSTNAMES")
