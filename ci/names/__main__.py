"""`python -m ci.names [PACKAGE ...]`. Releases that a table has already are not measured again.

It needs a Python that can parse the newest jax.
"""

import datetime
import io
import json
import sys
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from packaging.version import Version
from pypi_simple import DistributionPackage

from ci.names import by_reading
from ci.releases import files_by_version
from tpuenv._internal.compat import names
from tpuenv._internal.conda.interpreter import interpreter
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.resolver.conda import Channel
from tpuenv._internal.utils import files, process, ui

Names = dict[str, set[str]]
OLDEST = {"jax": "0.2.10", "flax": "0.3", "torch-xla": "2.1", "numpy": "1.19", "scipy": "1.6"}
IMPORTED = ("numpy", "scipy")
PYTHONS = ("3.13", "3.11", "3.9")


def _sources(store: Store, top: str, offered: list[DistributionPackage]) -> Iterator[tuple[str, bytes]]:
    if wheels := [file for file in offered if file.package_type == "wheel"]:
        with store.index.peek(wheels[-1]) as wheel:
            wanted = (
                path for path in wheel.namelist() if path.startswith(f"{top}/") and path.endswith(".py")
            )
            yield from ((path, wheel.read(path)) for path in wanted)
        return
    with tarfile.open(
        fileobj=io.BytesIO(store.http.get(offered[0].url, store.settings.pypi).content)
    ) as sdist:
        for member in sdist:
            path = member.name.partition("/")[2]
            if path.startswith(f"{top}/") and path.endswith(".py") and (stream := sdist.extractfile(member)):
                yield path, stream.read()


@cache
def _python(store: Store, minor: str) -> Path:
    return interpreter(Channel(store, datetime.date.today()).solve(minor, {}, ()), store)


def _import(
    store: Store, package: str, version: Version, offered: list[DistributionPackage], earlier: Names
) -> Names:
    minor = next(x for x in PYTHONS if any(f"-cp{x.replace('.', '')}-" in file.filename for file in offered))
    python, day = _python(store, minor), max(file.upload_time for file in offered if file.upload_time)
    with store.cache.scratch() as folder:
        install = [sys.executable, "-m", "uv", "pip", "install", "--no-cache", f"--python={python}"]
        install += [f"--target={folder}", f"--exclude-newer={day.date() + datetime.timedelta(1)}"]
        process.run([*install, f"--default-index={store.settings.pypi.urls[0]}", f"{package}=={version}"])
        script = Path(__file__).with_name("by_importing.py")
        process.run(
            [python, "-sB", script, package, folder / "names.json"],
            env={"PYTHONPATH": str(folder)},
            stdin=json.dumps({module: sorted(found) for module, found in earlier.items()}).encode(),
        )
        return {
            module: set(found) for module, found in json.loads((folder / "names.json").read_bytes()).items()
        }


def measure(store: Store, package: str) -> dict[Version, Names]:
    offered = files_by_version(store, package, OLDEST[package])
    if package in IMPORTED:
        # Their names change only from one minor release to the next, so the last of each is enough.
        last_of_minor = {version.release[:2]: version for version in sorted(offered)}
        offered = {version: offered[version] for version in last_of_minor.values()}
    known = names.table(package) if names.path(package).exists() else None
    found: dict[Version, Names] = {}
    seen: Names = defaultdict(set)
    for version in sorted(offered):
        if known and version in known.releases:
            found[version] = known.of_release(version)
        elif package in IMPORTED:
            found[version] = _import(store, package, version, offered[version], seen)
        else:
            found[version] = by_reading.names(
                dict(_sources(store, package.replace("-", "_"), offered[version]))
            )
        for module, present in found[version].items():
            seen[module] |= present
    ui.say(f"{package}: {len(found)} releases, {sum(map(len, seen.values()))} names in {len(seen)} modules")
    return found


def _spans(positions: list[int]) -> str:
    """Writes rising numbers as their runs: [0, 1, 2, 5] is "0-2,5-5"."""
    runs: list[list[int]] = []
    for position in positions:
        if runs and runs[-1][-1] == position - 1:
            runs[-1].append(position)
        else:
            runs.append([position])
    return ",".join(f"{run[0]}-{run[-1]}" for run in runs)


def encode(found: dict[Version, Names], by_minor: bool) -> bytes:
    """One line a module: its names, grouped by the releases that have them."""
    where: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, modules in enumerate(found.values()):
        for module, present in modules.items():
            for name in (names.ITSELF, *present):
                where[module][name].append(position)
    lines = []
    for module in sorted(where):
        groups = defaultdict(list)
        for name in sorted(where[module]):
            groups[_spans(where[module][name])].append(name)
        lines.append(f'"{module}": {json.dumps({spans: " ".join(group) for spans, group in groups.items()})}')
    head = f'"by_minor": {json.dumps(by_minor)},\n"releases": {json.dumps(list(map(str, found)))}'
    return ("{" + head + ',\n"modules": {\n' + ",\n".join(lines) + "\n}}\n").encode()


if __name__ == "__main__":
    for name in sys.argv[1:] or OLDEST:
        files.write(names.path(name), encode(measure(Store(), name), name in IMPORTED))
