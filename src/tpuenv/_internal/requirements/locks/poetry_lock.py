"""A `poetry.lock`. Only Poetry itself reads this format, and poetry-core has no reader for it."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from tpuenv._internal.requirements import addresses, conditions
from tpuenv._internal.requirements.conditions import EVERY, Pythons
from tpuenv._internal.requirements.locks.locked import Locked, Selection
from tpuenv._internal.requirements.projects.listed import by_name, tables

Table = dict[str, Any]


def offered(data: Table) -> tuple[set[str], set[str]]:
    """Names the extras and the groups."""
    groups = {name for row in data.get("package", ()) for name in _groups(row)}
    return set(by_name(data.get("extras", {}))), groups


def _groups(row: Table) -> list[str]:
    return [canonicalize_name(name) for name in row.get("groups", [row.get("category", "main")])]


def _row(row: Table) -> Locked:
    source = row.get("source", {})
    kind, url, place = source.get("type"), source.get("url", ""), ""
    if kind == "git":
        place = addresses.place({**source, "git": url, "rev": source["resolved_reference"]})
    elif kind in ("url", "file", "directory"):
        place = addresses.place(source if kind == "url" else {"path": url})
    index, ref = url if kind == "legacy" else "", source.get("reference", "")
    return Locked(canonicalize_name(row["name"]), row["version"], "", place, index, ref)


def rows(data: Table, selection: Selection, asked: Collection[str]) -> Iterator[Locked]:
    """`asked` are the packages that the project names, if it is beside the lock."""
    listed = data.get("package", [])
    if not all("groups" in row for row in listed):
        yield from _of_poetry_1(data, selection, asked)
        return
    chosen = {*selection.groups, *(["main"] if selection.dependencies else [])}
    for row in listed:
        marker = row.get("markers", "")
        of_groups = by_name(marker) if isinstance(marker, dict) else dict.fromkeys(_groups(row), marker)
        ways = list(dict.fromkeys(of_groups.get(name, "") for name in _groups(row) if name in chosen))
        if len(ways) == 1 and "extra" not in ways[0]:
            yield replace(_row(row), marker=ways[0])
        elif pythons := frozenset().union(*(conditions.settled(way, selection.extras) for way in ways)):
            yield replace(_row(row), marker=conditions.marker_for(pythons))


def _of_poetry_1(data: Table, selection: Selection, asked: Collection[str]) -> Iterator[Locked]:
    """Before Poetry 2, markers stand only on the edges between packages, so those are followed."""
    listed = [row for row in data.get("package", []) if {"main", *selection.groups} & set(_groups(row))]
    edges: dict[str, list[tuple[str, Pythons]]] = {}
    for row in listed:
        own = edges.setdefault(canonicalize_name(row["name"]), [])
        for name, value in by_name(row.get("dependencies", {})).items():
            own += [
                (name, conditions.settled(x.get("markers", ""), row.get("extras", ()))) for x in tables(value)
            ]
    pending = [(name, EVERY) for name in (asked if selection.has_project else _roots(data, selection, edges))]
    reached: dict[str, Pythons] = {}
    while pending:
        name, pythons = pending.pop()
        if new := pythons - reached.get(name, frozenset()):
            reached[name] = reached.get(name, frozenset()) | new
            pending += [(other, new & applying) for other, applying in edges.get(name, ())]
    counts = Counter(canonicalize_name(row["name"]) for row in listed)
    for found in map(_row, listed):
        # Beside its project, a version is only a bound, which does no harm if nothing needs the package.
        if found.place or not selection.has_project:
            if found.name not in reached:
                continue
            found = replace(found, marker=conditions.marker_for(reached[found.name]))
        # Poetry chooses among several versions only as it installs.
        if counts[canonicalize_name(found.name)] > 1 and not found.place:
            found = replace(found, version="")
        yield found


def _roots(data: Table, selection: Selection, edges: dict[str, list[tuple[str, Pythons]]]) -> list[str]:
    """With no project at hand, takes the packages that no other one needs for those that it names."""
    needed = {name for own in edges.values() for name, _ in own}
    extras = by_name(data.get("extras", {}))
    optional = {canonicalize_name(name) for extra in selection.extras for name in extras.get(extra, ())}
    found = []
    for row in data.get("package", []):
        name = canonicalize_name(row["name"])
        is_chosen = {"main", *selection.groups} & set(_groups(row)) and not row.get("optional")
        if name in optional or (is_chosen and name not in needed):
            found.append(str(name))
    return found
