"""Adds the index's new releases to `releases.json` and `companions.json` in `src/tpuenv/data/`."""

import io
import re
import tarfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import msgspec
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage

from tpuenv._internal.compat import companions, releases
from tpuenv._internal.compat.releases import Release
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files, parallel, ui
from tpuenv.errors import DeniedError

OLDEST = {
    "jax": "0.2.10",
    "jaxlib": "0.1.60",
    "libtpu": "0",
    "torch": "1.8",
    "torch-xla": "2.1",
    "torchaudio": "0.8",
    "torchvision": "0.9",
}
# These declare nothing about the rest of the stack, so their index pages say all there is.
PAGE_ONLY = ("jaxlib", "libtpu", "torch")
_COMPANIONS = (*companions.FRAMEWORKS, *companions.NAMES)
_FIRST_YEAR = 2020
_EXTRAS = {"maxtext": "tpu", "transformers": "torch"}
"""On a TPU, these are always used with that extra."""
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"}


def from_sdist(store: Store, file: DistributionPackage) -> Release:
    """Old releases of jax have no wheel; setuptools left their requirements in `requires.txt`."""
    data = store.http.get(file.url, store.settings.pypi).content
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        texts = {
            member.name.rpartition("/")[2]: stream.read()
            for member in archive
            if ".egg-info/" in member.name and (stream := archive.extractfile(member))
        }
    lines, marker = [], ""
    for line in filter(None, texts["requires.txt"].decode().splitlines()):
        if line.startswith("["):
            extra, _, condition = line.strip("[]").partition(":")
            marker = f"; extra == '{extra}'" if extra else f"; {condition}"
        else:
            lines.append(f"{line} {marker}")
    return releases.from_requirements(lines, parse_email(texts["PKG-INFO"])[0].get("requires_python", ""))


def describe_framework(store: Store, package: str, found: list[DistributionPackage]) -> Release:
    wheels = [file for file in found if file.package_type == "wheel"]
    if package in PAGE_ONLY:
        release = Release(python=found[0].requires_python or "")
    elif wheels:
        release = releases.from_metadata(store.index.metadata(wheels[-1]))
    else:
        release = from_sdist(store, found[0])
    minors = {int(minor) for file in wheels for minor in re.findall(r"-cp3(\d+)-(?:cp|none)", file.filename)}
    return msgspec.structs.replace(
        release,
        date=min(file.upload_time for file in found if file.upload_time).date(),
        wheels=tuple(f"3.{minor}" for minor in sorted(minors)),
    )


def files_by_version(store: Store, package: str, oldest: str) -> dict[Version, list[DistributionPackage]]:
    by_version: dict[Version, list[DistributionPackage]] = defaultdict(list)
    for file in store.index.files(package):
        try:
            version = Version(file.version or "")
        except InvalidVersion:
            continue
        usable = re.search(r"(linux\w*_x86_64\.whl|-any\.whl|\.tar\.gz)$", file.filename)
        if usable and not version.is_prerelease and version >= Version(oldest):
            by_version[version].append(file)
    return by_version


def releases_of_framework(store: Store, package: str) -> dict[str, Release]:
    known = dict(releases.table().get(package, {}))
    try:
        by_version = files_by_version(store, package, OLDEST[package])
    except DeniedError:
        if package != releases.LIBTPU:
            raise
        ui.warn(f"the index refuses {package}, so its table stays as it is")
        by_version = {}
    new = [version for version in by_version if version not in known]
    known |= zip(
        new, parallel.each(lambda v: describe_framework(store, package, by_version[v]), new, 4), strict=True
    )
    ui.say(f"{package}: {len(known)} releases, {len(new)} new")
    return {str(version): known[version] for version in sorted(known)}


def _needs(name: str, lines: list[str], python: str) -> dict[str, str]:
    """Gives the bounds under the release's oldest Python, which are the loosest."""
    machine = _LINUX | {"python_version": python, "python_full_version": f"{python}.99"}
    found: dict[str, str] = {}
    for need in map(Requirement, lines):
        other, bounds = canonicalize_name(need.name), need.specifier
        if other == name or other not in (*_COMPANIONS, "libtpu"):
            continue
        if need.marker is None or need.marker.evaluate(machine | {"extra": ""}):
            found[other] = str(bounds)
        elif need.marker.evaluate(machine | {"extra": _EXTRAS.get(name, "")}):
            # An extra's upper bounds say only what was tested.
            found.setdefault(other, ",".join(str(part) for part in bounds if part.operator == ">="))
    return dict(sorted(found.items()))


def describe_companion(store: Store, name: str, wheels: list[DistributionPackage]) -> Release | None:
    """Gives None for a release that is too old, or whose metadata pip would refuse."""
    date = min(wheel.upload_time for wheel in wheels if wheel.upload_time).date()
    if date.year < _FIRST_YEAR:
        return None
    fields, _ = parse_email(store.index.metadata(wheels[0]))
    minors = sorted({int(x) for wheel in wheels for x in re.findall(r"-cp3(\d+)-cp", wheel.filename)})
    if any(re.search("-(abi3|none)-", wheel.filename) for wheel in wheels):
        minors = []
    python = fields.get("requires_python", "")
    try:
        pythons = (f"3.{minor}" for minor in minors or range(7, 20))
        oldest = next((x for x in pythons if f"{x}.99" in SpecifierSet(python)), "3.7")
        needs = _needs(name, fields.get("requires_dist", []), oldest)
    except (InvalidRequirement, InvalidSpecifier):
        return None
    return Release(
        date=date, python="" if minors else python, wheels=tuple(f"3.{x}" for x in minors), needs=needs
    )


def releases_of_companion(store: Store, name: str) -> dict[str, Release]:
    known = companions.table().get(name, {})
    wheels = {
        version: usable
        for version, listed in sorted(files_by_version(store, name, "0").items())
        if (usable := [file for file in listed if file.package_type == "wheel" and not file.is_yanked])
    }
    rows = parallel.each(
        lambda v: known.get(v) or describe_companion(store, name, wheels[v]), list(wheels), 8
    )
    ui.say(f"{name}: {len(rows)} releases")
    return {str(version): row for version, row in zip(wheels, rows, strict=True) if row}


def write_table(path: Path, table: Mapping[str, Mapping[str, object]]) -> None:
    """Writes one release to a line, so that a new one is one line of a diff."""
    blocks = []
    for package, rows in table.items():
        lines = ",\n".join(f'    "{v}": {msgspec.json.encode(row).decode()}' for v, row in rows.items())
        blocks.append(f'  "{package}": {{\n{lines}\n  }}')
    files.write(path, ("{\n" + ",\n".join(blocks) + "\n}\n").encode())


def main() -> None:
    store = Store()
    write_table(releases.PATH, {name: releases_of_framework(store, name) for name in OLDEST})
    write_table(companions.PATH, {name: releases_of_companion(store, name) for name in sorted(_COMPANIONS)})


if __name__ == "__main__":
    main()
