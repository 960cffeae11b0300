"""The versions and sources in another tool's lock file: `uv.lock`, `poetry.lock` or `pylock.toml`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tpuenv._internal.compat.families import is_cuda
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.requirements import addresses, conditions, requirements_file
from tpuenv._internal.requirements.declared import Binding, Dependencies, Line, shaped
from tpuenv._internal.requirements.locks import poetry_lock, pylock, uv_lock
from tpuenv._internal.requirements.locks.locked import MAX_CHARACTERS, Locked, Selection
from tpuenv._internal.requirements.projects import poetry
from tpuenv._internal.utils import files, logins
from tpuenv.errors import InputError

NAMES = ("uv.lock", "poetry.lock", "pylock.toml")
Table = dict[str, Any]


def load(path: Path) -> Table:
    return files.read_toml(path, MAX_CHARACTERS)


def is_lock(data: Table) -> bool:
    return "lock-version" in data or isinstance(data.get("package"), list)


def is_anothers(path: Path) -> bool:
    """`tpuenv export` writes a `pylock.toml` into the project, and a lock must not be held to itself."""
    return path.is_file() and 'created-by = "tpuenv"' not in files.read_text(path, MAX_CHARACTERS)


def _offered(data: Table) -> tuple[set[str], set[str]]:
    if "lock-version" in data:
        groups = (*data.get("dependency-groups", ()), *data.get("default-groups", ()))
        return set(data.get("extras", ())), set(map(canonicalize_name, groups))
    return poetry_lock.offered(data) if "metadata" in data else uv_lock.offered(data)


def _rows(
    path: Path, data: Table, selection: Selection, asked: Sequence[Line], declared: Dependencies
) -> list[Locked]:
    """Gives the packages for Linux, less libtpu and CUDA, which `lock` derives from the frameworks."""
    declared.opening(path)
    if not data:
        raise InputError(f"{path} is empty.", "Make it again, or remove it.")
    if len(data.get("packages") or data.get("package") or ()) > requirements_file.MAX_LINES:
        raise InputError(f"{path} has over {requirements_file.MAX_LINES} packages.", "Is it the right file?")
    if "lock-version" in data:
        rows = pylock.rows(path, data, selection)
    elif "metadata" in data:
        names = [*(line.requirement.name for line in asked), *(one.name for one in declared.packages)]
        rows = poetry_lock.rows(data, selection, names)
    else:
        rows = uv_lock.rows(path, data, selection)
    python = "||".join(poetry.ranges(data.get("metadata", {}).get("python-versions", "*")))
    declared.requires_python = declared.requires_python or data.get("requires-python", python)
    found = [row for row in dict.fromkeys(rows) if not (row.name in LIBTPUS or is_cuda(row.name))]
    _add_indexes(found, declared)
    found = [row for row in found if conditions.pythons(row.marker)]
    if several := [row.name for row in found if not (row.version or row.place)]:
        names_text = ", ".join(dict.fromkeys(several))
        declared.notes.append(
            f"{path} doesn't say which version of these applies, so none is kept: {names_text}."
        )
    return found


def _add_indexes(rows: Sequence[Locked], declared: Dependencies) -> None:
    """An index that gave most of the packages may be a mirror. Any other gets only its own names."""
    # A lock holds no login, so that comes from the project's own address for the index.
    named = (*declared.indexes, *declared.links, *(one.address for one in declared.bindings))
    with_login = {logins.split(x)[0].rstrip("/"): x for x in named if logins.split(x)[1]}
    counts = Counter(row.index for row in rows)
    for row in rows:
        pythons = conditions.pythons(row.marker)
        if pythons and row.is_private:
            declared.no_fallback.add(row.name)
        elif pythons and not row.place:
            declared.unasked.discard(row.name)
        if not (pythons and addresses.is_remote(row.index)):
            continue
        address = with_login.get(row.index.rstrip("/")) or declared.address(row.index)
        is_page = address in declared.links or address.endswith(".html")
        if is_page:
            declared.links.append(address)
        if 2 * counts[row.index] <= len(rows):
            declared.bindings.append(Binding(row.name, address, pythons))
        elif not is_page:
            declared.indexes.append(address)


def _add(row: Locked, path: Path, declared: Dependencies, constraint: bool = False) -> None:
    try:
        requirements_file.add(declared, str(path), row.line, path.parent, constraint=constraint)
    except InputError as error:
        declared.refuse(str(path), row.line, error.message)


def read(path: Path, names: Sequence[str], declared: Dependencies) -> None:
    """Takes every package of a lock file that has no project beside it. `names` are extras or groups."""
    data, chosen = load(path), [canonicalize_name(name) for name in names]
    with shaped(path):
        extras, groups = _offered(data)
        if unknown := [name for name in chosen if name not in extras | groups]:
            known = ", ".join(sorted(extras | groups))
            raise InputError(f"{path} has no extra {unknown[0]!r}.", f"It has: {known or 'none'}.")
        selection = Selection(
            "", tuple(x for x in chosen if x in extras), tuple(x for x in chosen if x not in extras)
        )
        for row in _rows(path, data, selection, (), declared):
            _add(row, path, declared)
    declared.is_complete = True


def keep_versions(path: Path, selection: Selection, declared: Dependencies, start: int) -> None:
    """Holds the project's lines, which are those from `start` on, to the versions and commits of its lock."""
    lines, outdated = declared.lines[start:], []
    own = {package.name for package in declared.packages} | {selection.package}
    with shaped(path):
        for row in _rows(path, load(path), selection, lines, declared):
            pythons = conditions.pythons(row.marker)
            named = [line for line in lines if line.requirement.name == row.name]
            asked = [line for line in named if conditions.pythons(line.requirement.marker) & pythons]
            if row.name in own or not (row.version or row.place):
                continue
            if any(one.text.startswith((f"{row.name} @", f"{row.name}[")) for one in declared.refusals):
                continue
            if not all(_take_range(row, line) for line in asked):
                outdated.append(row.name)
            elif row.place and any(line.requirement.url for line in asked):
                for line in (one for one in asked if "://" in row.place):
                    # A lock holds no login, so the line keeps its own.
                    address, login = logins.split(declared.address(row.place))
                    login = logins.split(line.requirement.url or "")[1] or login
                    line.requirement.url = logins.join(address, login)
            elif row.place:
                _add(row, path, declared)
            else:
                _add(row, path, declared, constraint=True)
    if outdated:
        names = ", ".join(dict.fromkeys(outdated))
        declared.notes.append(f"{path} is behind the project, so these aren't held to it: {names}.")


def _take_range(row: Locked, line: Line) -> bool:
    """Says whether the project still asks for what is locked. Of several ranges, the line gets that one."""
    asked = line.requirement
    if row.place.startswith("git+"):
        repository = row.place.partition("#")[0].rpartition("@")[0]
        address = urlsplit(asked.url or "")
        locked, (asked_path, _, ref) = urlsplit(repository), address.path.partition("@")
        is_same = (address.hostname, _bare(asked_path)) == (locked.hostname, _bare(locked.path))
        return is_same and (ref or "HEAD") == (row.ref or "HEAD")
    if asked.url and "://" in row.place:
        return _bare(logins.split(asked.url)[0]) == _bare(row.place)
    if asked.url or (row.place and not row.is_of_index):
        return bool(row.place and asked.url)
    for allowed in (asked.specifier, *map(SpecifierSet, line.other_ranges)):
        if not row.version or allowed.contains(row.version, prereleases=True):
            asked.specifier = allowed
            return True
    return False


def _bare(address: str) -> str:
    """Leaves out what two spellings of one address may differ in."""
    return unquote(address.partition("#")[0]).lower().rstrip("/").removesuffix(".git")
