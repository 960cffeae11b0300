"""Which of the project's files the build of its own packages is given."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from tpuenv._internal.cache import directory
from tpuenv._internal.context import project_files
from tpuenv._internal.context.ignores import Ignores
from tpuenv._internal.context.project_files import MAX_BYTES, MAX_DEPTH
from tpuenv._internal.model.manifest import OwnPackage
from tpuenv._internal.model.target import Target
from tpuenv._internal.sdist.from_project import LINK, Copy, read_history
from tpuenv._internal.utils import files, ui
from tpuenv.errors import InputError

MAX_FILES = 100_000
LARGE = 16 << 20
"""A larger file may be a checkpoint, so it is read only if the build is seen to want it."""
MAX_INSIDE = 2000
"""How many entries of an ignored folder are looked at, from the top down."""
_NEVER_WANTED = (".git", "__pycache__")


class Survey:
    """The project's files, sorted by whether a build gets them. Paths are from `root`, which has no link."""

    def __init__(self, target: Target, root: Path) -> None:
        self.target, self.root = target, Path(os.path.realpath(root))
        self.given: dict[str, str] = {}
        """Each file, with a text that changes when the file does."""
        self.large: dict[str, str] = {}
        self.hidden: dict[str, str] = {}
        """The files that no build is given, each with the reason."""
        self.hidden_folders: set[str] = set()
        self._packages = {Path(package.folder) for package in target.packages if package.code}
        self._ignores, self._size = Ignores(self.root), 0
        self._walk(Path(), Path())

    def copy(self, package: OwnPackage, large: Collection[str] = ()) -> Copy:
        """Gives what the package's build sees, with those of the `large` files that it wants."""
        given = self.given | {path: state for path, state in self.large.items() if path in large}
        self._check_limits(given, sum(os.lstat(self.root / path).st_size for path in given))
        return Copy(self.root, given, read_history(self.root / package.folder, self.root, given))

    def _walk(self, folder: Path, named: Path, above_why: str = "") -> None:
        """With `above_why`, the folder is ignored, and is entered only for a package that lies in it."""
        if len(folder.parts) > MAX_DEPTH:
            raise _too_much(f"{MAX_DEPTH} levels of folders", f"in {project_files.as_text(folder.parts[0])}")
        for entry in sorted(os.scandir(self.root / folder), key=lambda entry: entry.name):
            path, is_folder = folder / entry.name, entry.is_dir(follow_symlinks=False)
            if path in self._packages:
                # A package's folder goes in even if it is ignored.
                self._walk(path, path)
            elif path.name in _NEVER_WANTED:
                continue
            elif self._is_generated(path):
                # Inside a Python package it may be meant as data, so its absence is reported.
                if any((self.root / above / "__init__.py").exists() for above in path.parents[:-1]):
                    self._hide(path, "looks like a cache, an environment or a result of tpuenv")
            elif is_folder and any(package.is_relative_to(path) for package in self._packages):
                self._walk(path, named, above_why or self._why_hidden(path, True, named))
            elif why := above_why or self._why_hidden(path, is_folder, named):
                self._hide(path, why)
            elif is_folder:
                self._walk(path, named)
            else:
                self._give(path)

    def _is_generated(self, path: Path) -> bool:
        """Recognises caches, environments, tpuenv's own files, and what an earlier build left behind."""
        full, root = self.root / path, self.root
        if path.suffix == ".egg-info":
            return True
        if not (os.access(full, os.R_OK) and os.path.isdir(full)):
            return os.access(full, os.R_OK) and project_files.is_output_file(full, root)
        if any(os.path.exists(full / mark) for mark in ("pyvenv.cfg", "conda-meta", directory.TAG)):
            return True
        is_build = path.name == "build" and path.parent in self._packages
        is_leftover = is_build and (any(full.glob("bdist.*")) or any(full.glob("lib*/")))
        return is_leftover or project_files.is_output_folder(full, self.target, root)

    def _why_hidden(self, path: Path, is_folder: bool, named: Path) -> str:
        full = self.root / path
        if ignore_file := self._ignores.why(path, is_folder, named):
            return f"is in {ignore_file}"
        if not Path(os.path.realpath(full)).is_relative_to(self.root):
            return "lies behind a link that leaves the project"
        if project_files.as_text(path.name) != path.name:
            return "has a name that is not UTF-8"
        return "" if os.access(full, os.R_OK) or full.is_symlink() else "can't be read"

    def _hide(self, path: Path, why: str) -> None:
        if not os.path.isdir(self.root / path):
            self.hidden[path.as_posix()] = why
            return
        self.hidden_folders.add(path.as_posix())
        for inner, is_folder in islice(self._below(path), MAX_INSIDE):
            if not is_folder:
                self.hidden[inner.as_posix()] = why

    def _below(self, top: Path) -> Iterator[tuple[Path, bool]]:
        waiting = deque([top])
        while waiting:
            folder = waiting.popleft()
            is_open = os.access(self.root / folder, os.R_OK | os.X_OK)
            for name in sorted(os.listdir(self.root / folder)) if is_open else ():
                is_folder = os.path.isdir(self.root / folder / name)
                if name in _NEVER_WANTED or (is_folder and self._is_generated(folder / name)):
                    continue
                if is_folder:
                    waiting.append(folder / name)
                yield folder / name, is_folder

    def _give(self, path: Path) -> None:
        full, name = self.root / path, path.as_posix()
        status = full.lstat()
        if full.is_symlink():
            # An absolute link would lead out of the copy, and into the user's own files.
            self.given[name] = LINK + os.path.relpath(os.path.realpath(full), full.parent)
        elif status.st_size > LARGE:
            self.large[name] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        elif full.is_file():
            self.given[name] = files.file_hash(full) + (" x" if status.st_mode & 0o100 else "")
            self._size += status.st_size
        self._check_limits(self.given, self._size)

    def _check_limits(self, given: Collection[str], size: int) -> None:
        if len(given) > MAX_FILES:
            raise _too_much(f"{MAX_FILES:,} files", project_files.fullest((Path(path), 1) for path in given))
        if size > MAX_BYTES:
            sizes = ((Path(path), os.lstat(self.root / path).st_size) for path in given)
            raise _too_much(ui.size(MAX_BYTES), project_files.fullest(sizes))


def _too_much(limit: str, where: str) -> InputError:
    return InputError(
        f"The project has over {limit} for the build of its package, {where}.",
        "Name its data in .gitignore or .dockerignore.",
    )
