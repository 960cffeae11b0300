"""A `pylock.toml`, which `packaging` checks and selects from."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from packaging.markers import Environment
from packaging.pylock import Package, Pylock, PylockSelectError, PylockValidationError
from packaging.utils import canonicalize_name

from tpuenv._internal.model import markers
from tpuenv._internal.requirements import addresses, conditions
from tpuenv._internal.requirements.declared import PYTHONS, public
from tpuenv._internal.requirements.locks.locked import Locked, Selection
from tpuenv.errors import InputError

# PyPI files a package under its hash, and its mirrors keep that path. Only its test site does the same.
_OF_PYPI = re.compile(
    r"https://files\.pythonhosted\.org/|https?://(?!test-files\.).*/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/"
)


def row(table: Mapping[str, Any]) -> Locked:
    """Reads one of `[[packages]]`."""
    place = addresses.place(table.get("archive") or table.get("directory") or {})
    if vcs := table.get("vcs"):
        place = addresses.place({**vcs, "git": vcs["url"], "rev": vcs["commit-id"]})
    ref = table.get("vcs", {}).get("requested-revision", "")
    version, marker = table.get("version", ""), table.get("marker", "")
    return Locked(table["name"], version, marker, place, table.get("index", ""), ref)


def rows(path: Path, data: Mapping[str, Any], selection: Selection) -> Iterator[Locked]:
    try:
        lock = Pylock.from_dict(data)
    except PylockValidationError as error:
        reason = public(str(error)).splitlines()[0][:200]
        raise InputError(f"{path} is not a valid pylock.toml: {reason}.", "Make it again.") from None
    if lock.environments and not any(map(conditions.pythons, lock.environments)):
        raise InputError(f"{path} is not for Linux on x86-64.", "Make it again for that platform.")
    groups = {*selection.groups, *map(canonicalize_name, lock.default_groups or ())}
    chosen = {"extras": frozenset(selection.extras), "dependency_groups": frozenset(groups)}
    for package, table in zip(lock.packages, data["packages"], strict=True):
        found, pythons = row(table), conditions.EVERY
        if marker := package.marker:
            environments = {python: conditions.environment(python) | chosen for python in PYTHONS}
            pythons = frozenset(x for x in PYTHONS if marker.evaluate(environments[x], "lock_file"))
        if not pythons:
            continue
        if re.search("extras|dependency_groups", found.marker):
            found = replace(found, marker=conditions.marker_for(pythons))
        urls = [file.url or "" for file in (*(package.wheels or ()), package.sdist) if file]
        if found.place or found.index or all(_OF_PYPI.match(x) or addresses.is_public(x) for x in urls):
            yield found
        else:
            yield from _files(path, lock, package, found, pythons)


def _files(
    path: Path, lock: Pylock, package: Package, found: Locked, pythons: conditions.Pythons
) -> Iterator[Locked]:
    """pip names no index, so a package that isn't PyPI's is held to the very file that each Python takes."""
    alone = Pylock(lock_version=lock.lock_version, created_by="", packages=[replace(package, marker=None)])
    places: dict[str, set[str]] = {}
    for python in sorted(pythons):
        environment = cast(Environment, conditions.environment(python))
        try:
            ((_, file),) = alone.select(environment=environment, tags=markers.wheel_tags(python))
        except PylockSelectError:
            continue
        places.setdefault(addresses.place({"url": getattr(file, "url", ""), "path": file.path}), set()).add(
            python
        )
    if not places:
        raise InputError(f"{path} has no file of {package.name} for Linux on x86-64.", "Make it again there.")
    # A Python with no file of its own gets another's, and is then refused with that file's name.
    next(iter(places.values())).update(pythons.difference(*places.values()))
    for place, chosen in places.items():
        yield replace(found, place=place, marker=conditions.marker_for(frozenset(chosen)), is_of_index=True)
