"""What the benchmarks share: timing commands, and building one target from cold."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import msgspec
import psutil

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.layers import plan
from tpuenv._internal.lock import lockfile
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.model.manifest import Pin
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci import reference
from tpuenv._internal.registry.client import Repository

REPEATS = 5
TPUENV = (sys.executable, "-m", "tpuenv")
TARGET = "tpu-vm-v4"


def timed(*commands: Sequence[str | Path], cwd: Path | None = None) -> float:
    start = time.perf_counter()
    for command in commands:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return time.perf_counter() - start


def watched(command: Sequence[str | Path], cwd: Path | None = None) -> tuple[float, int]:
    """Gives the seconds, and the peak resident memory of the command and its children together."""
    start, peak = time.perf_counter(), 0
    with (
        tempfile.TemporaryFile() as log,
        psutil.Popen(list(map(str, command)), cwd=cwd, stdout=log, stderr=log) as child,
    ):
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                processes = [child, *child.children(recursive=True)]
                peak = max(peak, sum(one.memory_info().rss for one in processes))
            time.sleep(0.05)
        if child.returncode:
            log.seek(0)
            raise RuntimeError(f"{command} failed:\n{log.read().decode()}")
    return time.perf_counter() - start, peak


def clone(revision: str, folder: Path) -> Path:
    """Checks a revision of this repository out in a new folder, with an empty environment in `.venv`."""
    timed(["git", "clone", ".", folder], ["git", "-C", folder, "checkout", revision])
    timed([sys.executable, "-m", "venv", folder / ".venv"])
    return folder


def layers(name: str) -> dict[str, int]:
    image = reference.parse(name)
    manifest = msgspec.json.decode(Repository(image, Store().http).manifest(image.version) or b"")
    return {layer["digest"]: layer["size"] for layer in manifest["layers"]}


def committed_lock() -> Lock:
    project = Project()
    lock = lockfile.read(project, project.target(TARGET))
    assert lock, f"{TARGET} has no lock"
    return lock


def pins(*locks: Lock) -> list[Pin]:
    """Lists each file that the locks' images without libtpu need, once."""
    found: list[Pin] = []
    for lock in locks:
        manifest = plan.without_runtimes(lock.manifest)
        found += [*manifest.debs, *manifest.conda, *manifest.wheels]
    return list({pin.sha256: pin for pin in found}.values())


@contextlib.contextmanager
def cold_project(*locks: Lock) -> Iterator[Path]:
    """Gives a copy of the project. Within the block, the cache holds only these locks' downloads."""
    shared = Store()
    with shared.cache.scratch() as work:
        for part in ("images", "lockfiles"):
            shutil.copytree(part, work / part)
        shared.fetch_all(pins(*locks))
        for pin in pins(*locks):
            os.link(shared.fetch(pin), Cache(work / "cache").path("files", pin.sha256))
        with mock.patch.dict(os.environ, TPUENV_CACHE=f"{work}/cache"):
            yield work


def building(*flags: str) -> list[str]:
    return [*TPUENV, "build", f"{TARGET}-no-tpu", "--no-load", *flags]


def push(lock: Lock, name: str, work: Path) -> float:
    """Times building a lock in the project `work`, and pushing it as `name`."""
    project = Project(work)
    lockfile.write(project, project.target(TARGET), lock)
    os.sync()
    return timed(building("--push", name), cwd=work)
