"""Runs everyone in turn on one target, and prints Markdown tables. It needs root, for its own engine."""

import argparse
import compileall
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import tpuenv
from ci import services
from ci.bench import floor, peers, scale
from ci.bench.measure import TPUENV, Figures, importing, series, timed, watched
from ci.bench.peers import Peer
from tpuenv._internal.build.stage import build
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.engines.driver import Docker
from tpuenv._internal.layers import plan
from tpuenv._internal.lock import lockfile
from tpuenv._internal.lock import stage as locking
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.lock.start import Options
from tpuenv._internal.model.manifest import Pin
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import parallel, ui

TARGET = "tpu-vm-v4"
IMAGE = f"{TARGET}-no-tpu"
SMALL_PIN = "humanize"
IMPORTS = 8


@dataclass
class Bench:
    work: Path
    before: Lock
    after: Lock
    """With one small pin changed."""

    def pins(self) -> Iterator[Pin]:
        for lock in (self.before, self.after):
            yield from (*lock.manifest.debs, *lock.manifest.conda, *lock.manifest.wheels)

    def ours(self) -> Figures:
        """From a cache with only the downloads."""
        project = Project(self.work)
        target = project.target(TARGET)
        for area in ("blobs", "layers", "bytecode", "trees"):
            shutil.rmtree(self.work / "cache" / area, ignore_errors=True)
        lockfile.write(project, target, self.before)
        with services.registry() as host:
            name = f"{host}/ours:bench"
            return series(
                name,
                lambda: timed([*TPUENV, "build", IMAGE, "--push", name], cwd=self.work),
                lambda: lockfile.write(project, target, self.after),
            )

    def peer(self, peer: Peer, docker: str, files_url: str) -> tuple[Figures, str]:
        """Its figures, and its import time beside ours. Its base image is in the registry already."""
        context = self.work / peer.tool
        with services.registry() as host:
            name, base = f"{host}/peer:bench", f"{host}/peer:base"
            timed([docker, "tag", "tpuenv:base", base], [docker, "push", base])
            peer.write(context, self.before.manifest, base, files_url)
            figures = series(
                name,
                lambda: timed(
                    [docker, "build", "--network=host", "-t", name, context], [docker, "push", name]
                ),
                lambda: peer.write(context, self.after.manifest, base, files_url),
            )
        seconds: dict[str, list[float]] = {name: [], f"tpuenv:{IMAGE}": []}
        # Otherwise the first runs would share the disk with the build's writes.
        os.sync()
        for turn in range(IMPORTS):
            for image in sorted(seconds, reverse=turn % 2 == 1):
                seconds[image].append(timed(importing(docker, image)))
        timed([docker, "rmi", name], [docker, "image", "prune", "-f"], [docker, "builder", "prune", "-af"])
        theirs, ours = map(statistics.median, seconds.values())
        return figures, f"{theirs:.2f} s (ours {ours:.2f} s)"


def prepare(work: Path) -> Bench:
    """Both locks, and every download: in our cache, and in a folder for the peers."""
    project, shared = Project(work), Store()
    target = project.target(TARGET)
    before = lockfile.read(project, target)
    assert before
    older = f"{SMALL_PIN}<{before.manifest.versions[SMALL_PIN]}"
    after = locking.make(project, target, shared, Options(hold=(older,)))
    before, after = (replace(lock, manifest=plan.without_runtimes(lock.manifest)) for lock in (before, after))
    bench, private = Bench(work, before, after), Cache(work / "cache")
    pins = {pin.filename: pin for pin in bench.pins()}
    shared.fetch_all(pins.values())
    peers.stock(work / "files", pins.values(), shared)
    for pin in pins.values():
        os.link(shared.fetch(pin), private.path("files", pin.sha256))
    os.environ["TPUENV_CACHE"] = str(private.root)
    return bench


def row(name: str, found: Figures, imports: str = "") -> str:
    changed = f"{found.changed:.2f} s | {ui.size(found.changed_bytes)}"
    rest = f"{found.unchanged:.2f} s | {ui.size(found.size)} | {imports}"
    return f"| {name} | {found.cold:.1f} s | {changed} | {rest} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s bench --", description=__doc__)
    parser.add_argument(
        "--peers", nargs="*", choices=[peer.tool for peer in peers.PEERS], help="default: all"
    )
    chosen = parser.parse_args().peers
    wanted = [peer for peer in peers.PEERS if chosen is None or peer.tool in chosen]
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # An installed copy has its bytecode, so the checkout gets it too.
    compileall.compile_dir(Path(tpuenv.__file__).parent, quiet=1)
    with ExitStack() as stack:
        work = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="tpuenv-", dir=Cache().path("tmp", "")))
        )
        bench = prepare(work)
        store, ours = Store(), bench.ours()
        rebuild = [*TPUENV, "build", IMAGE, "--rebuild", "--no-load"]
        pairs = [(floor.seconds(bench.before.manifest, store), timed(rebuild, cwd=work)) for _ in range(3)]
        _, peak = watched(rebuild, work)
        least, alone = map(statistics.median, zip(*pairs, strict=True))
        print(f"{parallel.cores()} cores. Floor: {least:.1f} s. Our build with no push: {alone:.1f} s.")
        print(f"Our peak memory: {peak / 1e6:.0f} MB.\n")
        slim = peers.base(bench.before.manifest)
        base = build(slim, store)
        print(*scale.measure(slim, work / "scale", store), "", sep="\n")
        print("| builder | cold | one pin changed | pushed for it | nothing changed | size | import |")
        print("| --- " * 7 + "|\n" + row("tpuenv", ours))
        if not wanted:
            return
        os.environ |= {"DOCKER_HOST": stack.enter_context(services.docker_engine()), "DOCKER_BUILDKIT": "1"}
        for image in (base, build(bench.before.manifest, store)):
            Docker().load(image)
        # The peers need the room on the disk.
        for area in ("blobs", "files"):
            shutil.rmtree(store.cache.root / area)
        files_url = stack.enter_context(peers.served(work / "files"))
        for peer in wanted:
            print(row(peer.tool, *bench.peer(peer, peers.buildkit_client(), files_url)))


if __name__ == "__main__":
    main()
