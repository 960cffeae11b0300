"""Poetry's tables. poetry-core gives each constraint and marker its meaning.

It isn't asked to write whole requirements, since its spelling of `<2` as `<2.0.0` varies with its release,
and a lock is current only while the requirements read the same. It is imported late, since it is slow.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version as Release

from tpuenv._internal.model.target import with_extras
from tpuenv._internal.requirements import addresses
from tpuenv._internal.requirements.conditions import marked
from tpuenv._internal.requirements.projects.indexes import Index
from tpuenv._internal.requirements.projects.listed import Entry, Listed, Table, by_name, tables

_KEYS = {
    *("version", "extras", "optional", "python", "platform", "markers", "source", "allow-prereleases"),
    *("git", "rev", "tag", "branch", "subdirectory", "url", "path", "file", "develop", "allows-prereleases"),
}


def ranges(text: str) -> list[str]:
    """Writes a constraint as pip's, oldest versions first. `^1.2 || ^3` gives two, since pip has no `or`."""
    if "|" not in text:
        return [_range(text)]
    from poetry.core.constraints.version import parse_constraint

    parts = {part: parse_constraint(part) for part in re.split(r"\|\|?", text)}
    spans = {part: allowed.flatten() for part, allowed in parts.items() if not allowed.is_empty()}
    ordered = sorted(spans, key=lambda part: (spans[part][-1].max is None, spans[part][-1].max or 0))
    found = [_range(part) for part in ordered]
    # Ranges that meet, like `^2.8 || ^3.0`, make one.
    for place in reversed(range(1, len(found))):
        older, newer = (re.fullmatch(r">=([\d.]+),<([\d.]+)", one) for one in found[place - 1 : place + 1])
        if older and newer and Release(older[2]) == Release(newer[1]):
            found[place - 1 : place + 1] = [f">={older[1]},<{newer[2]}"]
    if not found:
        raise ValueError(f"no version meets {text!r}")
    return found


def _range(text: str) -> str:
    # A space between two bounds means the same as a comma.
    bounds = re.split(r",|(?<=[\d*])\s+(?=[<>=!~^])", text)
    return ",".join(filter(None, (_bound(bound.strip()) for bound in bounds)))


def _bound(text: str) -> str:
    with suppress(InvalidSpecifier):
        SpecifierSet(text)
        return text
    from poetry.core.constraints.version import Version, parse_constraint

    bound = parse_constraint(text)
    if isinstance(bound, Version):
        return f"=={bound.text}"
    if text.startswith(("^", "~")):
        return re.sub(r"(\.0)+$", "", str(bound))
    return "" if bound.is_any() else str(bound)


def _markers(table: Table) -> list[str]:
    if not table.keys() & {"python", "platform"}:
        return [table.get("markers", "")]
    from poetry.core.constraints import generic, version
    from poetry.core.packages.utils.utils import create_nested_marker

    allowed = version.parse_constraint(" || ".join(one or "*" for one in ranges(table.get("python", "*"))))
    systems = generic.parse_constraint(table.get("platform", "*"))
    if allowed.is_empty() or systems.is_empty():
        raise ValueError("it is for no Python or no platform")
    python, system = (
        create_nested_marker("python_version", allowed),
        create_nested_marker("sys_platform", systems),
    )
    return [python.replace('"', "'"), table.get("markers", ""), system.replace('"', "'")]


def _entry(name: str, table: Table, standard: Requirement | None = None) -> Entry:
    """`standard` is the line of `[project]` that the table adds to."""
    base = standard or Requirement("any")
    head, place = with_extras(name, {*table.get("extras", ()), *base.extras}), addresses.place(table)
    try:
        if unknown := table.keys() - _KEYS:
            raise ValueError(f"it knows no key {min(unknown)!r}")
        allowed = [
            ",".join(filter(None, [str(base.specifier), x])) for x in ranges(table.get("version", "*"))
        ]
        conditions = [str(base.marker or ""), *_markers(table)]
    except ValueError as error:
        reason = f"Poetry can't read this: {str(error).splitlines()[0]}. `poetry check` shows what to fix."
        return Entry(f"{head} @ {place}" if place else head, table.get("source", ""), fault=reason)
    if place := base.url or place:
        return Entry(marked(f"{head} @ {place}", *conditions))
    return Entry(marked(head + allowed[-1], *conditions), table.get("source", ""), tuple(allowed[:-1]))


def _entries(dependencies: Table, *, optional: bool | None = None) -> Iterator[Entry]:
    for name, value in dependencies.items():
        for table in tables(value) if name != "python" else ():
            if optional in (None, bool(table.get("optional"))):
                yield _entry(name, table)


def _enriched(standard: list[Entry], dependencies: Table) -> Iterator[Entry]:
    """From Poetry 2 on, its own table only adds sources and bounds to the lines of the standard tables."""
    for entry in standard:
        name = entry.name
        if entry.fault or name not in dependencies:
            yield entry
            continue
        from poetry.core.version.markers import parse_marker

        line, found = Requirement(entry.text), []
        for table in tables(dependencies[name]):
            made = _entry(name, table, line)
            if not (made.marker and parse_marker(made.marker).is_empty()):
                # A table that only names a source leaves the line as it is written.
                is_same = not (made.fault or table.keys() - {"source", "optional", "allow-prereleases"})
                found.append(replace(entry, index=made.index) if is_same else made)
        yield from found or [entry]


def add(listed: Listed, settings: Table) -> None:
    """Adds what `[tool.poetry]` says to what the standard tables did."""
    main = by_name(settings.get("dependencies", {}))
    listed.name = listed.name or settings.get("name", "")
    listed.requires_python = listed.requires_python or "||".join(ranges(main.get("python", "*")))
    listed.dependencies = list(_enriched(listed.dependencies, main)) or list(_entries(main, optional=False))
    listed.extras = {name: list(_enriched(lines, main)) for name, lines in listed.extras.items()}
    for extra, names in by_name(settings.get("extras", {})).items():
        named = {str(name): main[name] for name in map(canonicalize_name, names) if name in main}
        listed.extras.setdefault(extra, list(_entries(named, optional=True)))

    groups = by_name(settings.get("group", {}))
    for name, group in groups.items():
        own = by_name(group.get("dependencies", {}))
        listed.groups[name] = list(_enriched(listed.groups.get(name, []), own)) or list(_entries(own))
    if "dev-dependencies" in settings:
        listed.groups.setdefault("dev", []).extend(_entries(by_name(settings["dev-dependencies"])))
    alone = dict(listed.groups)
    for name in groups:
        listed.groups[name] = [entry for one in _included(name, groups) for entry in alone[one]]


def _included(name: str, groups: Table) -> list[str]:
    """Names a group and all that it includes."""
    found = [name]
    for one in found:
        named = map(canonicalize_name, groups.get(one, {}).get("include-groups", ()))
        found += [other for other in named if other not in found]
    return found


def default_groups(listed: Listed, settings: Table) -> list[str]:
    groups = by_name(settings.get("group", {}))
    return [name for name in listed.groups if not groups.get(name, {}).get("optional")]


def indexes(settings: Table) -> list[Index]:
    """Lists the sources in the order of their priority. Primary ones replace PyPI, unless it is listed."""
    sources = settings.get("source", ())
    has_pypi = any("url" not in one and one.get("priority") != "explicit" for one in sources)
    primary: list[Index] = []
    others: list[Index] = []
    for source in (one for one in sources if "url" in one):
        priority = source.get("priority", "secondary" if source.get("secondary") else "primary")
        index = Index(source["url"], source.get("name", "").lower(), is_explicit=priority == "explicit")
        if priority in ("primary", "default"):
            primary.append(replace(index, replaces_pypi=not has_pypi))
        else:
            others.append(index)
    return primary + others
