"""Examines this machine and one of its Pythons, and records each thing found as the symptom it would cause.

That Python is examined from outside. It may be of any age, and nothing is written into it.
"""

import json
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.doctor.report import Hit, Report
from tpuenv._internal.engines.base import ON_CPU
from tpuenv._internal.model import machine
from tpuenv._internal.utils import parallel, process, ui
from tpuenv.errors import InputError, OutsideError

_MODULES = {
    **{name: name for name in ("numpy", "jax", "flax", "optax", "chex", "equinox", "torch", "torchvision")},
    "dm-haiku": "haiku",
    "orbax-checkpoint": "orbax.checkpoint",
    "torch-xla": "torch_xla",
    "transformers": "transformers",
}
_LOCK_FILE = "tmp/libtpu_lockfile"
_DESCRIBE = "import json, sys; print(json.dumps(['%d.%d.%d' % sys.version_info[:3], sys.path]))"
_IMPORT = """import sys
if sys.version_info[0] > 2:
    import faulthandler; faulthandler.enable(); faulthandler.dump_traceback_later({seconds})
import {modules}
"""
# No framework may open the chips or ask the metadata server, and none may leave files behind.
_HARMLESS = ON_CPU | {"TPU_LOAD_LIBRARY": "0", "PYTHONDONTWRITEBYTECODE": "1"}
_SCRATCH = ("TMPDIR", "TPU_LOG_DIR", "KERAS_HOME", "MPLCONFIGDIR", "XDG_CACHE_HOME")


def default_python() -> str:
    """Chooses the Python to examine: our own if it has a framework, or else the one on the path."""
    if any(canonicalize_name(x.name or "") in ("jax", "torch-xla") for x in metadata.distributions()):
        return sys.executable
    return shutil.which("python") or shutil.which("python3") or sys.executable


@dataclass(frozen=True)
class Interpreter:
    path: str
    version: str
    folders: list[str]
    ahead: str = ""
    """A folder whose packages are imported in place of its own."""

    @property
    def is_made_by_uv(self) -> bool:
        settings = Path(self.path).parent.parent / "pyvenv.cfg"
        return settings.is_file() and b"\nuv = " in settings.read_bytes()

    def distributions(self) -> dict[str, metadata.Distribution]:
        """Gives what is installed. Of two with one name, it is the one that would be imported."""
        found: dict[str, metadata.Distribution] = {}
        for one in metadata.distributions(path=self.folders):
            # Doctor is run on broken installs, so one unreadable package must not stop it.
            with suppress(OSError, ValueError, KeyError, TypeError):
                found.setdefault(canonicalize_name(one.metadata["Name"] or ""), one)
        found.pop("", None)
        return found

    def files(self, relative: str) -> Iterator[Path]:
        return (path for folder in self.folders if (path := Path(folder, relative)).exists())

    def failure(self, modules: list[str], seconds: int) -> str:
        """Imports the modules in this order, and gives what that printed if it failed."""
        script = _IMPORT.format(seconds=seconds, modules=", ".join(modules))
        doing = f"importing {' after '.join(reversed(modules))}"
        with tempfile.TemporaryDirectory() as scratch:
            env = {
                "TPU_ACCELERATOR_TYPE": "v4-8",
                **os.environ,
                **_HARMLESS,
                **dict.fromkeys(_SCRATCH, scratch),
            }
            if self.ahead:
                env["PYTHONPATH"] = os.pathsep.join(filter(None, [self.ahead, env.get("PYTHONPATH")]))
            command = [*process.without_network(), self.path, "-c", script]
            status, output = process.with_deadline(command, env, seconds + 1, scratch)
        if status is None:
            return f"{output}\nStill importing {modules[-1]} after {seconds} s."
        ending = f"killed by {signal.Signals(-status).name}" if status < 0 else f"status {status}"
        return f"{output}\nError: {ending} while {doing}." if status else ""


def describe(name: str) -> Interpreter:
    """Asks a Python for its version and its folders. `name` may also be an environment's folder."""
    path = shutil.which(f"{name}/bin/python" if os.path.isdir(name) else name)
    if path is None:
        raise InputError(f"There is no interpreter {name}.", "Give --python the path of a `python`.")
    path = os.path.abspath(path)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            done = process.run([path, "-B", "-c", _DESCRIBE], cwd=Path(scratch), timeout=60)
        version, folders = json.loads(done.stdout.splitlines()[-1])
    except (OutsideError, ValueError, IndexError, TypeError) as error:
        raise InputError(f"{name} doesn't run as Python: {error}", "Check it with `--version`.") from None
    return Interpreter(path, version, [folder for folder in folders if folder])


def examine(
    python: Interpreter, seconds: int, root: Path = Path("/"), environ: Mapping[str, str] = os.environ
) -> Report:
    report, installed = Report(), python.distributions()
    modules = [[module] for name, module in _MODULES.items() if name in installed]
    # `import flax` leaves out NNX, which uses jax's private names and so breaks first.
    if any(python.files("flax/nnx/__init__.py")):
        modules.append(["flax.nnx"])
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
    if re.search(r"enhanced_launch_barrier=true(?!.*enhanced_launch)", environ.get("LIBTPU_INIT_ARGS", "")):
        yield "launch-barrier", said("LIBTPU_INIT_ARGS")
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "PJRT_DEVICE"):
        if environ.get(name) and "tpu" not in environ[name].lower():
            yield "other-platform", said(name)
    for name in environ.keys() & {"XRT_TPU_CONFIG", "COLAB_TPU_ADDR"}:
        yield "old-variable", said(name)
    if " " in environ.get("TPU_WORKER_HOSTNAMES", "").strip():
        yield "bad-hostnames", said("TPU_WORKER_HOSTNAMES")
