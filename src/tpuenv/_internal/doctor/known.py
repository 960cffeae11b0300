"""Looks up a package's releases in whichever of the compatibility tables has them."""

import datetime
from collections.abc import Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import companions, matched, releases
from tpuenv._internal.compat.releases import Release

PYTHONS = tuple(Version(f"3.{minor}") for minor in range(7, 15))


def table(package: str) -> Mapping[Version, Release]:
    return releases.table().get(package) or companions.table().get(package, {})


def runs_on(package: str, version: Version, python: Version | None) -> bool:
    """Says whether a release of the table can be installed for this Python. jax needs its jaxlib too."""
    release = table(package)[version]
    if python is None or package != "jax":
        return matched.runs_on(release, python)
    if jaxlib := releases.find("jaxlib", matched.jaxlib_of(version)):
        return matched.runs_on(release, python) and matched.runs_on(jaxlib, python)
    # The table lacks the oldest jaxlibs, and none has a wheel for a Python that came out after it.
    came_out = datetime.date(min(2011 + python.minor, datetime.MAXYEAR), 10, 1)
    return matched.runs_on(release, python) and (release.date or came_out) >= came_out


def meeting(package: str, bounds: SpecifierSet | None = None, python: Version | None = None) -> list[Version]:
    """Lists the releases within these bounds, oldest first. A build like `+cpu` counts as its release."""
    public = SpecifierSet(",".join(str(part).partition("+")[0] for part in bounds or ()))
    return sorted(v for v in table(package) if v in public and runs_on(package, v, python))


def is_too_new(package: str, version: Version) -> bool:
    """Says whether a release came out after the tables were made."""
    return (
        bool(table(package)) and not version.is_prerelease and Version(version.public) > max(table(package))
    )


def pythons(package: str, bounds: SpecifierSet) -> list[Version]:
    return [python for python in PYTHONS if meeting(package, bounds, python)]
