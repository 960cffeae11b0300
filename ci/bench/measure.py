"""Timing commands."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil

from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci import reference
from tpuenv._internal.registry.client import Repository

REPEATS = 5
TPUENV = (sys.executable, "-m", "tpuenv")
BASELINE = "6e011af"


@dataclass
class Figures:
    """Seconds and bytes."""

    cold: float
    unchanged: float
    changed: float
    changed_bytes: int
    size: int


def timed(*commands: Sequence[str | Path], cwd: Path | None = None) -> float:
    start = time.perf_counter()
    for command in commands:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return time.perf_counter() - start


def watched(command: Sequence[str | Path], cwd: Path | None = None) -> tuple[float, int]:
    """Seconds, and the peak of the resident memory of the command and its children together."""
    start, peak = time.perf_counter(), 0
    with (
        tempfile.TemporaryFile() as log,
        psutil.Popen(list(map(str, command)), cwd=cwd, stdout=log, stderr=log) as child,
    ):
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(
                    peak, sum(one.memory_info().rss for one in [child, *child.children(recursive=True)])
                )
            time.sleep(0.05)
        if child.returncode:
            log.seek(0)
            raise RuntimeError(f"{command} failed:\n{log.read().decode()}")
    return time.perf_counter() - start, peak


def export(commit: str, folder: Path) -> None:
    """Writes the project as it was at a commit into a new folder."""
    folder.mkdir()
    archive = folder.with_suffix(".tar")
    timed(["git", "archive", f"--output={archive}", commit], ["tar", "-xf", archive, "-C", folder])


def importing(docker: str, image: str) -> list[str]:
    options = ["--rm", "--network=none", "--env=TPU_SKIP_MDS_QUERY=1", "--env=PJRT_DEVICE=CPU"]
    return [docker, "run", *options, image, "python", "-c", "import jax, flax, torch_xla"]


def layers(name: str) -> dict[str, int]:
    image = reference.parse(name)
    manifest = msgspec.json.decode(Repository(image, Store().http).manifest(image.version) or b"")
    return {layer["digest"]: layer["size"] for layer in manifest["layers"]}


def series(name: str, ship: Callable[[], float], change: Callable[[], object]) -> Figures:
    """The same three steps for everyone. `ship` builds, and pushes as `name`."""
    cold, before = ship(), layers(name)
    unchanged = statistics.median(ship() for _ in range(REPEATS))
    change()
    changed = ship()
    new = sum(size for digest, size in layers(name).items() if digest not in before)
    return Figures(cold, unchanged, changed, new, sum(before.values()))
