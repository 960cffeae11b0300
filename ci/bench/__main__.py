"""Times cold builds and rebuilds, and prints Markdown tables. The Dockerfiles need root, for an engine."""

import argparse
import compileall
import statistics
from collections.abc import Callable
from pathlib import Path

import tpuenv
from ci import services
from ci.bench import lower_bound, measure, peers, scale
from ci.bench.measure import REPEATS, TARGET, timed, watched
from tpuenv._internal.build.stage import build
from tpuenv._internal.lock import stage as locking
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.lock.start import Options
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import parallel, ui

SMALL_PIN = "humanize"


def _row(builder: str, name: str, push: Callable[[Lock], float], before: Lock, after: Lock) -> str:
    """Takes the same three measurements of every builder. `push` builds a lock, and pushes it as `name`."""
    cold, layers = push(before), measure.layers(name)
    unchanged = statistics.median(push(before) for _ in range(REPEATS))
    changed = push(after)
    sent = sum(size for digest, size in measure.layers(name).items() if digest not in layers)
    cells = [builder, f"{cold:.1f} s", f"{changed:.2f} s", ui.size(sent), f"{unchanged:.2f} s"]
    return f"| {' | '.join(cells)} | {ui.size(sum(layers.values()))} |"


def _print_limits(lock: Lock, work: Path) -> None:
    """Prints a cold build's time beside its lower bound, its memory, and how builds scale."""
    manifest, store = measure.without_libtpu(lock), Store()
    rebuild = measure.building("--rebuild")
    pairs = [(lower_bound.seconds(manifest, store), timed(rebuild, cwd=work)) for _ in range(3)]
    least, alone = map(statistics.median, zip(*pairs, strict=True))
    _, peak = watched(rebuild, work)
    print(f"{parallel.cores()} cores. Lower bound: {least:.1f} s. Our build with no push: {alone:.1f} s.")
    print(f"Our peak memory: {peak / 1e6:.0f} MB.\n")
    base = peers.base(manifest)
    build(base, store)
    print(*scale.measure(base, work / "scale", store), "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s bench --", description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=peers.TOOLS, help="default: all")
    chosen = parser.parse_args().peers
    # An installed copy has its bytecode, so the checkout gets it too.
    compileall.compile_dir(Path(tpuenv.__file__).parent, quiet=1)
    project, before = Project(), measure.committed_lock()
    older = f"{SMALL_PIN}<{before.manifest.versions[SMALL_PIN]}"
    after = locking.make(project, project.target(TARGET), Store(), Options(hold=(older,)))
    with measure.cold_project(before, after) as work, services.registry() as host:
        name = f"{host}/ours:bench"
        ours = _row("tpuenv", name, lambda lock: measure.push(lock, name, work), before, after)
        _print_limits(after, work)
    print("| builder | cold | one pin changed | pushed for it | nothing changed | size |")
    print("| --- " * 6 + "|\n" + ours, flush=True)
    for tool in peers.TOOLS if chosen is None else chosen:
        with services.registry() as host, peers.builder(tool, f"{host}/peer:bench", before, after) as push:
            print(_row(tool, f"{host}/peer:bench", push, before, after), flush=True)


if __name__ == "__main__":
    main()
