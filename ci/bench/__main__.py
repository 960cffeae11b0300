"""Times cold builds and rebuilds, and prints Markdown tables. The Dockerfiles need root, for an engine."""

import argparse
import compileall
import random
import statistics
import zipfile
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

import tpuenv
from ci import services
from ci.bench import lower_bound, measure, peers
from ci.bench.measure import REPEATS, TARGET, TPUENV, timed, watched
from tpuenv._internal.build.stage import build
from tpuenv._internal.layers.plan import without_runtimes
from tpuenv._internal.lock import freshness, layers, requirements_txt
from tpuenv._internal.lock import stage as locking
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.lock.start import Options
from tpuenv._internal.model import os_pins
from tpuenv._internal.model.manifest import Manifest, Wheel, site_packages
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.settings import PYPI_FILES
from tpuenv._internal.utils import files, parallel, ui

SMALL_PIN = "humanize"
PINS = (100, 1000)
HUGE = 2_000_000_000
_MODULE = "".join(f"def f{n}(x):\n    return [x + {n} for _ in range({n})]\n" for n in range(100))


def _row(builder: str, name: str, push: Callable[[Lock], float], before: Lock, after: Lock) -> str:
    """Takes the same three measurements of every builder. `push` builds a lock, and pushes it as `name`."""
    cold, layers = push(before), measure.layers(name)
    unchanged = statistics.median(push(before) for _ in range(REPEATS))
    changed = push(after)
    sent = sum(size for digest, size in measure.layers(name).items() if digest not in layers)
    cells = [builder, f"{cold:.1f} s", f"{changed:.2f} s", ui.size(sent), f"{unchanged:.2f} s"]
    return f"| {' | '.join(cells)} | {ui.size(sum(layers.values()))} |"


def _wheel(name: str, data_size: int, folder: Path, python: str, store: Store) -> Wheel:
    path, noise = folder / f"{name}-1-py3-none-any.whl", random.Random(name)
    with zipfile.ZipFile(
        path, "w", zipfile.ZIP_DEFLATED, compresslevel=0 if data_size >= HUGE else 6
    ) as archive:
        archive.writestr(f"{name}-1.dist-info/RECORD", "")
        archive.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        for number in range(10):
            archive.writestr(f"{name}/m{number}.py", _MODULE)
        with archive.open(f"{name}/data", "w", force_zip64=True) as stream:
            for start in range(0, data_size, files.CHUNK):
                stream.write(noise.randbytes(min(files.CHUNK, data_size - start)))
    sha256, size = store.add(path)
    path.unlink()
    # With this address it counts as a public package, which isn't searched for secrets.
    url = f"{PYPI_FILES}/packages/{path.name}"
    return Wheel(name=name, version="1", url=url, sha256=sha256, size=size, destination=site_packages(python))


def _scaling(base: Manifest, folder: Path, store: Store) -> list[str]:
    """Gives a table of how a build grows with the number of pins and with the largest wheel.

    Each set of made-up wheels is built on top of `base`, whose layers are cached.
    """
    (folder / "images").mkdir(parents=True)
    (folder / "images/scale.toml").write_text(f'python = "{base.python}"\naccelerator = "{base.accelerator}"')
    project = Project(folder)
    inputs = freshness.inputs(project.target("scale"), None, os_pins.read(project.os_path).digest)
    base = replace(base, target="scale", inputs=inputs, requirements_digest=requirements_txt.digest(""))
    cases = {f"{count} pins": [(f"p{count}x{n}", 100_000) for n in range(count)] for count in PINS}
    lines = []
    for title, wanted in (cases | {"one 2 GB wheel": [("huge", HUGE)]}).items():
        wheels = layers.assign(
            [_wheel(name, size, folder, base.python, store) for name, size in wanted], "scale"
        )
        files.write(folder / "lockfiles/scale/manifest.json", files.pretty(replace(base, wheels=wheels)))
        seconds, peak = watched([*TPUENV, "build", "scale", "--no-load", "--offline"], folder)
        count = len({wheel.layer for wheel in wheels})
        lines.append(f"| {title} | {count} | {seconds:.1f} s | {peak / 1e6:.0f} MB |")
    return ["| made-up wheels | their layers | build | peak memory |", "| --- | --- | --- | --- |", *lines]


def _print_limits(lock: Lock, work: Path) -> None:
    """Prints a cold build's time beside its lower bound, its memory, and how builds scale."""
    manifest, store = without_runtimes(lock.manifest), Store()
    rebuild = measure.building("--rebuild")
    pairs = [(lower_bound.seconds(manifest, store), timed(rebuild, cwd=work)) for _ in range(3)]
    least, alone = map(statistics.median, zip(*pairs, strict=True))
    _, peak = watched(rebuild, work)
    print(f"{parallel.cores()} cores. Lower bound: {least:.1f} s. Our build with no push: {alone:.1f} s.")
    print(f"Our peak memory: {peak / 1e6:.0f} MB.\n")
    base = peers.base(manifest)
    build(base, store)
    print(*_scaling(base, work / "scale", store), "", sep="\n")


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
