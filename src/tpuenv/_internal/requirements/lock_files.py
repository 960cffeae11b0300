"""The versions in another tool's lock file: `uv.lock`, `poetry.lock` or `pylock.toml`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tpuenv._internal.compat.families import is_cuda
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.requirements import poetry, requirements_file
from tpuenv._internal.requirements.declared import Dependencies, shaped
from tpuenv._internal.utils import files
from tpuenv.errors import InputError

MAX_CHARACTERS = 32 << 20
NAMES = ("uv.lock", "poetry.lock", "pylock.toml")
Table = dict[str, Any]


@dataclass(frozen=True)
class Locked:
    name: str
    version: str
    marker: str = ""
    place: str = ""
    """Its address or path, where it is from no index."""
    index: str = ""
    ref: str = ""
    """The branch, tag or commit that was asked for, of a git source."""

    @property
    def line(self) -> str:
        # A local version, like 2.8.0+cpu, names a build that only its own index has.
        wanted = f" @ {self.place}" if self.place else f"=={self.version.partition('+')[0]}"
        return poetry.marked(self.name + wanted, self.marker)


def is_lock(data: Table) -> bool:
    return "lock-version" in data or isinstance(data.get("package"), list)


def is_anothers(path: Path) -> bool:
    """`tpuenv export` writes a `pylock.toml` into the project, and a lock must not be held to itself."""
    return path.is_file() and 'created-by = "tpuenv"' not in files.read_text(path, MAX_CHARACTERS)


def _git(url: str, commit: str, subdirectory: str = "") -> str:
    return poetry.place(
        {"git": url, "rev": commit} | ({"subdirectory": subdirectory} if subdirectory else {})
    )


def _of_uv(rows: list[Table], project: str, extras: Sequence[str]) -> Iterator[Locked]:
    """Gives what the project needs with these extras. The file also holds the others, which may clash."""
    by_name: dict[str, list[Table]] = {}
    for row in rows:
        by_name.setdefault(row["name"], []).append(row)
    at_top = [row["name"] for row in rows if "." in row["source"].values()]
    roots = [project] if project in by_name else at_top or list(by_name)
    pending: list[Table] = [{"name": name, "extra": extras} for name in roots]
    seen: dict[tuple[int, str], Table] = {}
    while pending:
        need = pending.pop()
        for row in by_name.get(need["name"], ()):
            if any(key in need and need[key] != row.get(key) for key in ("version", "source")):
                continue
            lists = row.get("dev-dependencies", {}) | row.get("optional-dependencies", {})
            for extra in ("", *need.get("extra", ())):
                if (id(row), extra) not in seen:
                    seen[id(row), extra] = row
                    pending += lists.get(extra, ()) if extra else row.get("dependencies", ())
    for (_, extra), row in seen.items():
        if not extra and row["name"] not in (at_top if roots != [project] else roots):
            yield _uv_row(row)


def _uv_row(row: Table) -> Locked:
    source = row["source"]
    marker = " or ".join(f"({one})" for one in row.get("resolution-markers", ()))
    parts = urlsplit(source.get("git", ""))
    options = dict(parse_qsl(parts.query))
    ref = options.get("rev") or options.get("tag") or options.get("branch") or ""
    if "git" in source:
        place = _git(re.split("[?#]", source["git"])[0], parts.fragment, options.get("subdirectory", ""))
    else:
        path = next(
            (source[key] for key in ("path", "editable", "directory", "virtual") if key in source), ""
        )
        place = poetry.place({"url": source.get("url"), "path": path})
    return Locked(row["name"], row.get("version", ""), marker, place, source.get("registry", ""), ref)


def _of_poetry(rows: list[Table], extras: Sequence[str]) -> Iterator[Locked]:
    for row in rows:
        groups = row.get("groups", [row.get("category", "main")])
        if not {"main", *extras} & set(groups):
            continue
        marker, source = row.get("markers", ""), row.get("source", {})
        if isinstance(marker, dict):
            marker = marker.get("main", "")
        kind, url, place = source.get("type"), source.get("url", ""), ""
        if kind == "git":
            place = _git(url, source["resolved_reference"], source.get("subdirectory", ""))
        elif kind in ("url", "file", "directory"):
            place = url if kind == "url" else f"./{url}"
        marker = _with_extras(marker, extras)
        index, ref = url if kind == "legacy" else "", source.get("reference", "")
        yield Locked(row["name"], row["version"], marker, place, index, ref)


def _with_extras(marker: str, extras: Sequence[str]) -> str:
    """Settles the tests for an extra or a group, which have no meaning outside the file."""

    def settled(found: re.Match[str]) -> str:
        is_taken = canonicalize_name(found[1] or found[2]) in (*extras, "default")
        return "os_name == 'posix'" if is_taken else "os_name == 'never'"

    name = r"""["']([\w.-]+)["']"""
    return re.sub(rf"extra == {name}|{name} in (?:extras|dependency_groups)", settled, marker)


def _of_pylock(rows: list[Table], extras: Sequence[str]) -> Iterator[Locked]:
    for row in rows:
        place = poetry.place(row.get("archive") or row.get("directory") or {})
        if vcs := row.get("vcs"):
            place = _git(vcs["url"], vcs["commit-id"], vcs.get("subdirectory", ""))
        marker = _with_extras(row.get("marker", ""), extras)
        ref = row.get("vcs", {}).get("requested-revision", "")
        yield Locked(row["name"], row.get("version", ""), marker, place, row.get("index", ""), ref)


def _entries(path: Path, project: str, extras: Sequence[str], declared: Dependencies) -> list[Locked]:
    """libtpu and CUDA are left out, since `lock` derives them from the frameworks."""
    declared.opening(path)
    data = files.read_toml(path, MAX_CHARACTERS)
    extras = [canonicalize_name(extra) for extra in extras]
    if "lock-version" in data:
        rows = _of_pylock(data.get("packages", []), extras)
    elif "metadata" in data:
        rows = _of_poetry(data.get("package", []), extras)
    else:
        rows = _of_uv(data.get("package", []), project, extras)
    python = data.get("metadata", {}).get("python-versions", "*")
    declared.requires_python = declared.requires_python or data.get(
        "requires-python", "||".join(poetry.alternatives(python))
    )
    found = [row for row in rows if not (row.name in LIBTPUS or is_cuda(row.name))]
    if len(found) > requirements_file.MAX_LINES:
        raise InputError(f"{path} has over {requirements_file.MAX_LINES} packages.", "Is it the right file?")
    _note_indexes(found, declared)
    return found


def _note_indexes(rows: Sequence[Locked], declared: Dependencies) -> None:
    """An index that gave most of the packages may be a mirror. Any other gets only its own names."""
    counts = Counter(row.index for row in rows)
    for row in rows:
        if not re.match("https?://", row.index):
            continue
        if 2 * counts[row.index] > len(rows):
            declared.indexes.append(declared.address(row.index))
        else:
            declared.package_indexes.setdefault(canonicalize_name(row.name), declared.address(row.index))


def read(path: Path, extras: Sequence[str], declared: Dependencies) -> None:
    """Takes every package of a lock file that has no project beside it."""
    reader = requirements_file.Reader(declared)
    with shaped(path):
        for row in _entries(path, "", extras, declared):
            reader.line(str(path), row.line, path.parent)
    declared.is_complete = True


def keep_versions(path: Path, project: str, extras: Sequence[str], declared: Dependencies) -> None:
    """Holds what the project's own file asks for to the versions and commits of its lock file."""
    reader = requirements_file.Reader(declared)
    with shaped(path):
        rows = _entries(path, project, extras, declared)
        counts = Counter(row.name for row in rows)
        outdated = []
        for row in rows:
            asked = [x for x in declared.lines if x.requirement.name == canonicalize_name(row.name)]
            if row.place.startswith("./") and not row.place.endswith((".whl", ".tar.gz")):
                continue
            if counts[row.name] == 1 and not all(_agrees(row, x.requirement) for x in asked):
                outdated.append(row.name)
            elif row.place and asked:
                for line in asked:
                    line.requirement.url = (
                        declared.address(row.place) if "://" in row.place else line.requirement.url
                    )
            else:
                reader.line(str(path), row.line, path.parent, constraints=not row.place)
    if outdated:
        declared.notes.append(
            f"{path} is behind the project, so these aren't held to it: {', '.join(outdated)}."
        )


def _agrees(row: Locked, asked: Requirement) -> bool:
    """A lock file is out of date where it has a version or a source that the project no longer asks for."""
    if row.place.startswith("git+"):
        repository = row.place.rpartition("@")[0].removesuffix(".git")
        ref = urlsplit(asked.url or "").path.partition("@")[2]
        return (asked.url or "").startswith(repository) and (ref or "HEAD") == (row.ref or "HEAD")
    if row.place or asked.url:
        return bool(row.place and asked.url)
    return bool(asked.marker) or asked.specifier.contains(Version(row.version), prereleases=True)
