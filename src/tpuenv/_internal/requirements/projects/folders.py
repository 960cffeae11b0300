"""One install of a project: its package, the folders that this depends on, and its lock file."""

import os
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from tpuenv._internal.requirements.declared import Dependencies, Install, shaped
from tpuenv._internal.requirements.locks import lock_files
from tpuenv._internal.requirements.locks.locked import Selection
from tpuenv._internal.requirements.projects import uv
from tpuenv._internal.requirements.projects.listed import load
from tpuenv._internal.requirements.projects.project import Project
from tpuenv._internal.requirements.requirements_file import is_package
from tpuenv.errors import InputError

MAX_FOLDERS = 200


def read_named(declared: Dependencies) -> None:
    """Reads the folders that lines or commands have named."""
    pending, declared.folders = declared.folders, []
    for install in pending:
        folder = Path(os.path.normpath(install.folder))
        if not is_package(folder):
            raise InputError(f"The folder {folder} has no pyproject.toml or setup.py.", "Check that path.")
        with shaped(folder / "pyproject.toml"):
            lock = (uv.workspace_root(folder) if install.tool == "uv" else folder) / f"{install.tool}.lock"
        has_lock = install.tool != "pip" and lock.is_file()
        read(folder / "pyproject.toml", install, declared, lock if has_lock else None)


def find_lock(path: Path) -> Path | None:
    """Finds the lock file that belongs to a `pyproject.toml`."""
    with shaped(path):
        root = uv.workspace_root(path.parent)
    return next((root / name for name in lock_files.NAMES if lock_files.is_anothers(root / name)), None)


def read(path: Path, install: Install, declared: Dependencies, lock: Path | None) -> None:
    """Adds all that the install takes from the package whose `pyproject.toml` is `path`."""
    start, replacing = len(declared.lines), ""
    with shaped(path):
        install, paths = _members(path, install)
    projects: list[Project] = []
    for member in paths:
        with shaped(member):
            projects.append(Project(member, install, declared))
            replacing = projects[-1].read(is_first=member == paths[0]) or replacing
    selection = Selection(
        package="*" if install.member == "*" else projects[0].name,
        extras=tuple(dict.fromkeys(name for project in projects for name in project.extras)),
        groups=tuple(dict.fromkeys(name for project in projects for name in project.groups)),
        dependencies=install.dependencies,
        has_project=True,
    )
    asked = map(canonicalize_name, (*install.extras, *install.groups, *install.chosen))
    missing = set(asked) - {*selection.extras, *selection.groups, *install.without_groups, "dev"}
    if missing and install.member == "*":
        raise InputError(f"No member of {path} has an extra or a group {min(missing)!r}.", "Check that name.")
    _read_dependencies(declared)
    if lock:
        declared.notes.append(f"The versions of {lock} are kept.")
        lock_files.keep_versions(lock, selection, declared, start)
        _read_dependencies(declared)
    if replacing:
        declared.replace_pypi(replacing, start)


def _members(path: Path, install: Install) -> tuple[Install, list[Path]]:
    """Lists the packages to install. A workspace whose root is no package stands for all its members."""
    is_bare_root = "workspace" in uv.table(path.parent) and "project" not in load(path)
    wanted = install.member or ("*" if is_bare_root and install.dependencies else "")
    if not wanted:
        return install, [path]
    root = uv.workspace_root(path.parent)
    members = uv.members(root)
    if wanted == "*":
        folders = dict.fromkeys([root, *members.values()])
        return replace(install, member="*"), [folder / "pyproject.toml" for folder in folders]
    if canonicalize_name(wanted) not in members:
        raise InputError(
            f"The workspace of {path} has no member {wanted!r}.", f"It has: {', '.join(members)}."
        )
    return install, [members[canonicalize_name(wanted)] / "pyproject.toml"]


def _read_dependencies(declared: Dependencies) -> None:
    """Reads the folders that a package depends on, and theirs. They may depend on each other."""
    seen: set[Install] = set()
    while declared.folders:
        install = declared.folders.pop(0)
        key = replace(install, folder=Path(os.path.realpath(install.folder)))
        if key in seen:
            continue
        seen.add(key)
        if len(seen) > MAX_FOLDERS:
            raise InputError(f"The project has over {MAX_FOLDERS} packages.", "Name one of them with -r.")
        path = Path(os.path.normpath(install.folder)) / "pyproject.toml"
        with shaped(path):
            Project(path, install, declared).read(is_first=False)
