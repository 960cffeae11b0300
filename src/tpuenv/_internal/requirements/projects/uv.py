"""uv's part of a project: its workspace, its settings and its sources."""

import os
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tpuenv._internal.requirements.declared import Dependencies, shaped
from tpuenv._internal.requirements.projects import indexes
from tpuenv._internal.requirements.projects.indexes import Index
from tpuenv._internal.requirements.projects.listed import Table, by_name, load, tables

_NOT_CARRIED = {
    "exclude-dependencies": "",
    "dependency-metadata": "",
    "exclude-newer": "; --as-of sets a date",
    "resolution": "",
}


def table(folder: Path) -> Table:
    return dict(load(folder / "pyproject.toml").get("tool", {}).get("uv", {}))


def _upwards(folder: Path) -> list[Path]:
    """Lists the folder and those above it, which stay relative if it is."""
    above = (folder / os.path.relpath(x, folder) for x in Path(os.path.abspath(folder)).parents)
    return [folder, *(Path(os.path.normpath(x)) for x in above)]


def workspace_root(folder: Path) -> Path:
    """Finds the root of the workspace that the folder is a member of. Any other folder is its own."""
    if "workspace" in table(folder):
        return folder
    above = next((x for x in _upwards(folder)[1:] if (x / "pyproject.toml").is_file()), None)
    if above and "workspace" in table(above) and any(map(folder.samefile, members(above).values())):
        return above
    return folder


def members(root: Path) -> dict[str, Path]:
    """Gives the folder of each package in the workspace, by its name."""
    workspace = table(root).get("workspace", {})

    def matching(patterns: list[str]) -> list[Path]:
        return [x for pattern in patterns for x in sorted(root.glob(f"{pattern}/pyproject.toml"))]

    excluded, found = matching(workspace.get("exclude", [])), {}
    for path in matching([".", *workspace.get("members", ())]):
        if path not in excluded and (name := load(path).get("project", {}).get("name")):
            found[str(canonicalize_name(name))] = path.parent
    return found


def sources(folder: Path, root: Path) -> dict[str, list[Table]]:
    """Gives each package's sources, with paths from `folder`. A member's own replace the root's."""
    found: dict[str, list[Table]] = {}
    for owner in (root, folder):
        for name, value in by_name(table(owner).get("sources", {})).items():
            found[name] = [dict(source) for source in tables(value)]
            for source in (one for one in found[name] if "path" in one):
                source["path"] = os.path.relpath(owner / source["path"], folder)
    return found


def _index(entry: Table) -> Index:
    return Index(
        entry["url"],
        entry.get("name", ""),
        is_explicit=bool(entry.get("explicit")),
        is_flat=entry.get("format") == "flat",
        replaces_pypi=bool(entry.get("default")),
    )


def named_indexes(folder: Path) -> list[Index]:
    """Lists the indexes that a source can name, which uv takes only from a `pyproject.toml`."""
    return [_index(entry) for entry in table(folder).get("index", ())]


def _settings(root: Path, declared: Dependencies) -> tuple[Path, Table]:
    """Finds the settings as uv does, but for those outside the project, which belong to the machine."""
    for folder in _upwards(root):
        if folder != root and declared.inside(folder) is None:
            break
        if (folder / "uv.toml").is_file():
            declared.opening(folder / "uv.toml")
            return folder / "uv.toml", load(folder / "uv.toml")
        if found := table(folder):
            return folder / "pyproject.toml", found
    return root / "pyproject.toml", {}


def _urls(value: Any) -> list[str]:
    if isinstance(value, str):
        raise TypeError("a list of addresses is not a list")
    return list(value)


def _indexes(settings: Table) -> list[Index]:
    """Lists the indexes in the order in which uv asks them. The one in place of PyPI comes last."""
    found = [_index(entry) for entry in settings.get("index", ())]
    found += [Index(url) for url in _urls(settings.get("extra-index-url", ()))]
    if "index-url" in settings:
        found.append(Index(settings["index-url"], replaces_pypi=True))
    # Of several default indexes, uv takes the first.
    found = [x for x in found if not x.replaces_pypi] + [x for x in found if x.replaces_pypi][:1]
    only_links = bool(settings.get("no-index"))
    links = [Index(x, is_flat=True, replaces_pypi=only_links) for x in _urls(settings.get("find-links", ()))]
    return links if only_links else found + links


def read_settings(folder: Path, declared: Dependencies, *, as_pip: bool) -> str:
    """Adds the indexes that uv uses in the folder, and gives the one in place of PyPI, if there is one.

    `as_pip` adds the settings that only `uv pip` has.
    """
    path, settings = _settings(workspace_root(folder), declared)
    of_pip = settings.get("pip", {}) if as_pip else {}
    replacing = [indexes.search(_indexes(one), path, declared) for one in (of_pip, settings)]
    settings |= of_pip
    declared.pre = declared.pre or settings.get("prerelease") == "allow"
    declared.not_carried += [
        f"{path}: uv's {key}{way}" for key, way in _NOT_CARRIED.items() if settings.get(key)
    ]
    return replacing[0] or replacing[1]


def read_for_pip(folder: Path, declared: Dependencies, start: int) -> None:
    """Adds the indexes that `uv pip install` obeys in the folder. Its lines are those from `start` on."""
    with shaped(folder / "pyproject.toml"):
        if replacing := read_settings(folder, declared, as_pip=True):
            declared.replace_pypi(replacing, start)


def default_groups(folder: Path, groups: list[str]) -> list[str]:
    named = table(folder).get("default-groups", ["dev"])
    return groups if named == "all" else [name for name in map(canonicalize_name, named) if name in groups]
