"""Regenerates `src/tpuenv/data/companions.json` from the index's metadata. Known releases are kept."""

import re

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from pypi_simple import DistributionPackage

from ci.releases import files_by_version, write_table
from tpuenv._internal.compat import companions
from tpuenv._internal.compat.releases import Release
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import parallel, ui

_ALL = (*companions.FRAMEWORKS, *companions.NAMES)
_FIRST_YEAR = 2020
_EXTRAS = {"maxtext": "tpu", "transformers": "torch"}
"""On a TPU, these are always used with that extra."""
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"}


def _needs(name: str, lines: list[str], python: str) -> dict[str, str]:
    """Gives the bounds under the release's oldest Python, which are the loosest."""
    machine = _LINUX | {"python_version": python, "python_full_version": f"{python}.99"}
    found: dict[str, str] = {}
    for need in map(Requirement, lines):
        other, bounds = canonicalize_name(need.name), need.specifier
        if other == name or other not in (*_ALL, "libtpu"):
            continue
        if need.marker is None or need.marker.evaluate(machine | {"extra": ""}):
            found[other] = str(bounds)
        elif need.marker.evaluate(machine | {"extra": _EXTRAS.get(name, "")}):
            # An extra's upper bounds say only what was tested.
            found.setdefault(other, ",".join(str(part) for part in bounds if part.operator == ">="))
    return dict(sorted(found.items()))


def describe(store: Store, name: str, wheels: list[DistributionPackage]) -> Release | None:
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


def releases_of(store: Store, name: str) -> dict[str, Release]:
    known = companions.table().get(name, {}) if companions.PATH.exists() else {}
    wheels = {
        version: usable
        for version, listed in sorted(files_by_version(store, name, "0").items())
        if (usable := [file for file in listed if file.package_type == "wheel" and not file.is_yanked])
    }
    rows = parallel.each(lambda v: known.get(v) or describe(store, name, wheels[v]), list(wheels), 8)
    ui.say(f"{name}: {len(rows)} releases")
    return {str(version): row for version, row in zip(wheels, rows, strict=True) if row}


def main() -> None:
    store = Store()
    write_table(companions.PATH, {name: releases_of(store, name) for name in sorted(_ALL)})


if __name__ == "__main__":
    main()
