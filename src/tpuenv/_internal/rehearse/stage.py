"""The rehearse stage: a command runs on the virtual TPU with no network, and its writes are thrown away."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.engines import choice, overlays
from tpuenv._internal.engines.base import Container, Engine, Unavailable
from tpuenv._internal.engines.mounts import HUGGING_FACE, WORK, Mount
from tpuenv._internal.layers.extras import SHARE
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.manifest import PREFIX, Manifest
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import Image
from tpuenv._internal.prefix import suite
from tpuenv._internal.rehearse import report
from tpuenv._internal.rehearse import request as requests
from tpuenv._internal.rehearse.report import Report
from tpuenv._internal.rehearse.request import Request
from tpuenv._internal.utils import places, process, ui
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import InputError, UnreachableError

_BUS = "/sys/bus/pci/devices"
_COMPILED = "/cache/compiled"
# Without the second, the hub's client retries for a minute before it uses the files that it has.
_OFFLINE = {"TPU_SKIP_MDS_QUERY": "1", "HF_HUB_OFFLINE": "1"}


def require_libtpu(lock: Manifest, no_tpu: bool = False) -> None:
    if no_tpu or lock.unpinned:
        raise InputError(
            f"{lock.target} has no libtpu here, and the virtual TPU needs one to compile with.",
            f"Fetch it with `tpuenv lock {lock.target} --fetch-runtimes`, or rehearse in a newer target.",
        )


def in_image(image: Image, engine: Engine, request: Request) -> Report:
    # The target's own variables count, even where they keep a framework off the TPU.
    request = replace(request, env=image.lock.env | dict(request.env))
    user = {"HOME": "/tmp", "USER": os.environ.get("USER") or "user", "HF_HOME": HUGGING_FACE}
    with image.cache.scratch() as temporary, _chips(request.accelerator, image.cache) as chips:
        mounts = [
            Mount(str(temporary), "/tmp"),
            Mount(str(image.cache.path("compiled", "")), _COMPILED),
            Mount(str(request.folder), WORK, discarded=True),
        ]
        if (models := _hugging_face()).is_dir():
            mounts.append(Mount(str(models), HUGGING_FACE, discarded=True))
        else:
            del user["HF_HOME"]
        mounts = [*overlays.with_inner_disks([*mounts, *request.mounts]), *chips]
        command = requests.command(request, f"{PREFIX}/bin/python", f"{PREFIX}/{SHARE}", _COMPILED)
        wanted = Container(command, _OFFLINE | user, mounts=mounts, folder=WORK)
        try:
            return report.read(engine.run(image, wanted))
        except overlays.CannotDiscard as error:
            _allow(error, request)
            return report.read(engine.run(image, replace(wanted, mounts=overlays.kept(mounts))))


def in_prefix(prefix: Path, lock: Manifest, request: Request, store: Store, os_path: Path) -> Report:
    """It uses our own copy of the virtual TPU, since an earlier release may have installed the prefix."""
    request = replace(request, env=lock.env | dict(request.env))
    compiled = str(store.cache.path("compiled", ""))
    command = requests.command(request, f"{prefix}/bin/python", str(places.bundled()), compiled)
    env = suite.environment(prefix, _OFFLINE)
    try:
        return report.read(_confined(command, env, request, store, os_path))
    except overlays.CannotDiscard as error:
        _allow(error, request)
    isolation = process.without_network()
    if not isolation:
        ui.warn("the network can't be taken away here either")
    return report.read(process.watch([*isolation, *command], env, cwd=request.folder))


def _confined(
    command: list[str], env: dict[str, str], request: Request, store: Store, os_path: Path
) -> Outcome:
    try:
        sandbox = choice.sandbox(os_path, store)
    except (Unavailable, UnreachableError) as error:
        raise overlays.CannotDiscard(error.message) from None
    asked = [*request.mounts, Mount(str(request.folder), str(request.folder), discarded=True)]
    usual = {os.path.realpath(path) for path in (Path.home(), "/tmp", tempfile.gettempdir(), _hugging_face())}
    optional = [path for path in usual - {"/", *(mount.target for mount in asked)} if os.path.isdir(path)]
    compiled = os.path.realpath(store.cache.path("compiled", ""))
    mounts = [*(Mount(path, path, discarded=True) for path in optional), *asked, Mount(compiled, compiled)]
    with _chips(request.accelerator, store.cache) as chips:
        mounts = [*overlays.with_inner_disks(mounts), *chips]
        wanted = Container(command, mounts=mounts, folder=str(request.folder))
        return sandbox.run_here(wanted, env, optional)


def _allow(error: overlays.CannotDiscard, request: Request) -> None:
    if not request.unconfined:
        raise error
    ui.warn(f"{error.message} Its writes will stay, and a checkpoint of its holds placeholders.")


def _hugging_face() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("HF_HOME") or Path(cache, "huggingface")).resolve()


@contextmanager
def _chips(accelerator: Accelerator, cache: Cache) -> Iterator[list[Mount]]:
    """Gives the mounts that show one host's chips. Without them, only Python code is shown any."""
    with cache.scratch() as root:
        if not os.path.isdir(_BUS):
            yield []
            return
        process.run(requests.supervisor(sys.executable, str(places.bundled()), accelerator, chips=str(root)))
        paths = [root / _BUS.lstrip("/"), *sorted(root.glob("dev/*"))]
        yield [Mount(str(path), f"/{path.relative_to(root)}") for path in paths]
