"""The rehearse stage: a command runs on the virtual TPU with no network, and its writes are thrown away."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from tpuenv._internal.engines import choice, overlays
from tpuenv._internal.engines.base import Container, Unavailable
from tpuenv._internal.engines.mounts import HUGGING_FACE, WORK, Mount
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import suite
from tpuenv._internal.rehearse import report
from tpuenv._internal.rehearse.jaxlib import Jaxlib
from tpuenv._internal.rehearse.report import Report
from tpuenv._internal.rehearse.request import Environment, Request
from tpuenv._internal.utils import places, process, ui
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import UnreachableError

_BUS = "/sys/bus/pci/devices"
_COMPILED, _SUITE = "/cache/compiled", "/cache/virtual-tpu"
# Without the second, the hub's client retries for a minute before it uses the files that it has.
_OFFLINE = {"TPU_SKIP_MDS_QUERY": "1", "HF_HUB_OFFLINE": "1"}
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from smoke.virtual.supervisor import main; main(sys.argv[2])"
)


@dataclass(frozen=True)
class VirtualTpu:
    """It is no part of an image. This release's own copy is handed to each container."""

    environment: Environment
    jaxlib: Jaxlib
    store: Store
    os_path: Path

    def rehearse(self, request: Request) -> Report:
        return report.read(self.run(request))

    def run(self, request: Request) -> Outcome:
        """Prints the report, or for a command of our own whatever that prints."""
        with self.store.cache.scratch() as scratch:
            chips = _chips(request.accelerator, scratch)
            if self.environment.run_image:
                return self._in_image(self.environment.run_image, request, scratch, chips)
            return self._in_prefix(request, chips)

    def _command(self, request: Request, suite_parent: str, compiled: str) -> list[str]:
        environment = self.environment
        releases = [self.jaxlib.version] if request.compiler == "open" else _libtpu_releases(environment)
        return _supervisor(
            f"{environment.prefix}/bin/python",
            suite_parent,
            request.accelerator,
            command=list(request.command),
            is_followed=request.folder is not None,
            # The target's own variables count, even where they keep a framework off the TPU.
            env={**environment.env, **request.env},
            timeout=request.timeout,
            patience=request.patience,
            cache=compiled,
            compiler=request.compiler,
            compiler_release=" ".join(releases),
            helper_python=list(self.jaxlib.python),
            helper_path=list(self.jaxlib.path),
            libtpus=dict(environment.libtpus),
        )

    def _in_image(
        self, run: Callable[[Container], Outcome], request: Request, scratch: Path, chips: list[Mount]
    ) -> Outcome:
        env = _OFFLINE | {"HOME": "/tmp", "USER": os.environ.get("USER") or "user"}
        (scratch / "tmp").mkdir()
        # In a checkout the suite has a link that leads out of it, which a mount would break.
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(places.bundled() / "smoke", scratch / "suite/smoke", ignore=ignored)
        mounts = [
            Mount(str(scratch / "tmp"), "/tmp"),
            Mount(str(scratch / "suite"), _SUITE),
            Mount(str(self.store.cache.path("compiled", "")), _COMPILED),
            *(Mount(folder, folder, read_only=True) for folder in self.jaxlib.folders),
        ]
        if request.folder:
            mounts.append(Mount(str(request.folder), WORK, discarded=True))
            if (models := _hugging_face()).is_dir():
                mounts.append(Mount(str(models), HUGGING_FACE, discarded=True))
                env["HF_HOME"] = HUGGING_FACE
        mounts = [*overlays.with_inner_disks([*mounts, *request.mounts]), *chips]
        command = self._command(request, _SUITE, _COMPILED)
        wanted = Container(command, env, mounts=mounts, folder=WORK if request.folder else "/")
        try:
            return run(wanted)
        except overlays.CannotDiscard as error:
            _allow(error, request)
            return run(replace(wanted, mounts=overlays.kept(mounts)))

    def _in_prefix(self, request: Request, chips: list[Mount]) -> Outcome:
        compiled = os.path.realpath(self.store.cache.path("compiled", ""))
        command = self._command(request, str(places.bundled()), compiled)
        env = suite.environment(Path(self.environment.prefix), _OFFLINE)
        if request.folder:
            # A prefix has no bytecode and is read-only here, so each rehearsal would compile all its imports.
            env["PYTHONPYCACHEPREFIX"] = f"{compiled}/bytecode"
            try:
                return self._confined(
                    Container(command, folder=str(request.folder)), env, request, compiled, chips
                )
            except overlays.CannotDiscard as error:
                _allow(error, request)
        isolation = process.without_network()
        if request.folder and not isolation:
            ui.warn("the network can't be taken away here either")
        return process.watch([*isolation, *command], env, cwd=request.folder)

    def _confined(
        self, wanted: Container, env: dict[str, str], request: Request, compiled: str, chips: list[Mount]
    ) -> Outcome:
        try:
            sandbox = choice.sandbox(self.os_path, self.store)
        except (Unavailable, UnreachableError) as error:
            raise overlays.CannotDiscard(error.message) from None
        asked = [*request.mounts, Mount(wanted.folder, wanted.folder, discarded=True)]
        usual = {
            os.path.realpath(path) for path in (Path.home(), "/tmp", tempfile.gettempdir(), _hugging_face())
        }
        optional = [path for path in usual - {"/", *(mount.target for mount in asked)} if os.path.isdir(path)]
        mounts = [
            *(Mount(path, path, discarded=True) for path in optional),
            *asked,
            Mount(compiled, compiled),
        ]
        return sandbox.run_here(
            replace(wanted, mounts=[*overlays.with_inner_disks(mounts), *chips]), env, optional
        )


def _supervisor(python: str, suite_parent: str, accelerator: Accelerator, **asked: object) -> list[str]:
    text = json.dumps({"accelerator": msgspec.to_builtins(accelerator), **asked})
    return [python, "-I", "-c", _START, suite_parent, text]


def _libtpu_releases(environment: Environment) -> list[str]:
    """torch_xla's release decides which libtpu it has of its own."""
    return [environment.versions.get(name, "") for name in ("libtpu", "libtpu-nightly", "torch-xla")]


def _allow(error: overlays.CannotDiscard, request: Request) -> None:
    if not request.unconfined:
        raise error
    ui.warn(f"{error.message} Its writes will stay, and a checkpoint of its holds placeholders.")


def _hugging_face() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("HF_HOME") or Path(cache, "huggingface")).resolve()


def _chips(accelerator: Accelerator, scratch: Path) -> list[Mount]:
    """Gives the mounts that show one host's chips. Without them, only Python code is shown any."""
    if not os.path.isdir(_BUS):
        return []
    root = scratch / "chips"
    process.run(_supervisor(sys.executable, str(places.bundled()), accelerator, chips=str(root)))
    paths = [root / _BUS.lstrip("/"), *sorted(root.glob("dev/*"))]
    return [Mount(str(path), f"/{path.relative_to(root)}") for path in paths]
