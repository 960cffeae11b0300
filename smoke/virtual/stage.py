"""The folder that a rehearsal's processes share, and the variables that lead them to it."""

from __future__ import annotations

import json
import re
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..model import spec
from ..model.spec import Accelerator
from . import chips, journal

#: It names the folder. An environment's `tpuenv-virtual.pth` runs the start-up file that it finds there.
VARIABLE = "TPUENV_VIRTUAL_TPU"
LIBRARY = Path(__file__).parent / "client/libvirtualtpu.so"
# The suite is loaded under another name, since the user's program may have a module called `smoke`.
_CALLING = """\
import importlib, sys, types
if "_tpuenv" not in sys.modules:
    sys.modules["_tpuenv"] = types.ModuleType("_tpuenv")
    sys.modules["_tpuenv"].__path__ = [{suite!r}]
    importlib.import_module("_tpuenv.virtual.{module}").{function}(*{arguments!r})
"""
# The caller's own values of these describe the caller's machine, or keep a framework off the TPU.
_NOT_INHERITED = re.compile(
    r"TPU_(?!MEGACORE).*|(CLOUD_TPU|MEGASCALE|XRT)_.*|PJRT_DEVICE|JAX_PLATFORMS|JAX_PLATFORM_NAME"
    r"|TORCH_DEVICE_BACKEND_AUTOLOAD"
)


@dataclass(frozen=True)
class Stage:
    folder: Path
    accelerator: Accelerator
    #: Where compiled programs are kept. It may outlive the rehearsal.
    cache: Path
    #: Lines of code are named from here.
    start: Path
    #: The name of a module in `compilers`, and the releases of the packages that it compiles with.
    compiler: str
    compiler_release: str
    #: The command that starts a Python which has jaxlib, and the folders that it must add to its path.
    helper_python: tuple[str, ...]
    helper_path: tuple[str, ...]
    #: Each framework, with the path of its libtpu.
    libtpus: tuple[tuple[str, str], ...]

    @property
    def root(self) -> Path:
        """It holds the machine's made-up /sys and /dev."""
        return self.folder / "root"


def calling(module: str, function: str, *arguments: object) -> str:
    """Gives the code with which another Python calls a function of the virtual TPU, once."""
    suite = str(Path(__file__).parents[1])
    return _CALLING.format(suite=suite, module=module, function=function, arguments=arguments)


def accelerator_of(request: Mapping[str, Any]) -> Accelerator:
    return spec.accelerator_from(request["accelerator"]["accelerator_type"], request["accelerator"])


def prepare(folder: Path, request: Mapping[str, Any]) -> Stage:
    (folder / "stage.json").write_text(json.dumps({**request, "start": str(Path.cwd())}))
    stage = load(folder)
    for made in (stage.cache, folder / "start", folder / "logs", folder / "exchange"):
        made.mkdir(parents=True, exist_ok=True)
    chips.write(stage.accelerator, stage.root)
    (folder / journal.NAME).touch()
    (folder / "start/sitecustomize.py").write_text(calling("hooks", "install", str(folder)), encoding="utf-8")
    return stage


def load(folder: Path) -> Stage:
    stored = json.loads((folder / "stage.json").read_text())
    return Stage(
        folder=folder,
        accelerator=accelerator_of(stored),
        cache=Path(stored["cache"]),
        start=Path(stored["start"]),
        compiler=stored["compiler"],
        compiler_release=stored["compiler_release"],
        helper_python=tuple(stored["helper_python"]),
        helper_path=tuple(stored["helper_path"]),
        libtpus=tuple(stored["libtpus"].items()),
    )


def environment(stage: Stage, base: Mapping[str, str], asked: Mapping[str, str]) -> dict[str, str]:
    """`base` is the caller's environment, and `asked` has the variables that the target or the user set."""
    env = {name: value for name, value in base.items() if not _NOT_INHERITED.fullmatch(name)}
    env.update(chips.variables(stage.accelerator))
    env.update(asked)
    env[VARIABLE] = str(stage.folder)
    env["TPU_LIBRARY_PATH"] = str(LIBRARY)
    # A libtpu that compiles then shares neither its lock file nor its logs with a job on this machine.
    env["ALLOW_MULTIPLE_LIBTPU_LOAD"] = "1"
    env["TPU_LOG_DIR"] = str(stage.folder / "logs")
    env["ENABLE_RUNTIME_UPTIME_TELEMETRY"] = "0"
    if stage.accelerator.hosts > 1:
        # torch.distributed would wait for the workers of the other hosts.
        env.update(TORCH_DIST_INIT_BARRIER="0", XLA_USE_DUMMY_STORE="1")
    # An environment that an earlier release installed has no such file.
    if not Path(sysconfig.get_path("purelib"), "tpuenv-virtual.pth").exists():
        env["PYTHONPATH"] = ":".join(filter(None, [str(stage.folder / "start"), env.get("PYTHONPATH")]))
    return env
