"""Regenerates `src/tpuenv/data/releases.json` from the index's metadata. Known releases are kept."""

import io
import re
import tarfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import msgspec
from packaging.metadata import parse_email
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage

from tpuenv._internal.compat import releases
from tpuenv._internal.compat.releases import Release
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files, parallel, places, ui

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


def describe(store: Store, package: str, found: list[DistributionPackage]) -> Release:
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


def releases_of(store: Store, package: str) -> dict[str, Release]:
    by_version = files_by_version(store, package, OLDEST[package])
    known = dict(releases.table().get(package, {}))
    new = [version for version in by_version if version not in known]
    known |= zip(new, parallel.each(lambda v: describe(store, package, by_version[v]), new, 4), strict=True)
    ui.say(f"{package}: {len(known)} releases, {len(new)} new")
    return {str(version): known[version] for version in sorted(known)}


def write_table(path: Path, table: Mapping[str, Mapping[str, object]]) -> None:
    """Writes one release to a line, so that a new one is one line of a diff."""
    blocks = []
    for package, rows in table.items():
        lines = ",\n".join(f'    "{v}": {msgspec.json.encode(row).decode()}' for v, row in rows.items())
        blocks.append(f'  "{package}": {{\n{lines}\n  }}')
    files.write(path, ("{\n" + ",\n".join(blocks) + "\n}\n").encode())


def main() -> None:
    store = Store()
    write_table(places.DATA / "releases.json", {package: releases_of(store, package) for package in OLDEST})


if __name__ == "__main__":
    main()
