"""Telling what kind of file or folder a project's dependencies are in, and reading it as that."""

import fnmatch
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tpuenv._internal.logs import margins, pasted, records
from tpuenv._internal.requirements import (
    conda_environment,
    listing,
    requirements_file,
)
from tpuenv._internal.requirements.commands import dockerfile, notebook, script
from tpuenv._internal.requirements.declared import Dependencies, Install, unknown_kind
from tpuenv._internal.requirements.locks import lock_files
from tpuenv._internal.requirements.projects import folders
from tpuenv._internal.utils import files
from tpuenv.errors import InputError

_TABLE = re.compile(r"^(?:Package +Version|# +Name +Version)", re.MULTILINE | re.IGNORECASE)
_IN_A_FOLDER = (
    *("requirements*tpu*.txt", "*tpu*requirements*.txt", "requirements/*tpu*.txt", "environment*tpu*.y*ml"),
    *("requirements.txt", "requirements.in", "environment.y*ml", *lock_files.NAMES, "dockerfile"),
)
"""Where a folder's dependencies are looked for if its package names none. The first that exists is read."""
_NO_REQUIREMENTS = (".py", ".json", ".html", ".csv", ".lock", ".cfg", ".ini")


class Sources:
    """`extras` are taken from each file that can have any."""

    def __init__(self, declared: Dependencies, extras: Sequence[str]) -> None:
        self._declared, self._extras = declared, extras
        self._reader = requirements_file.Reader(declared)
        self.has_taken_extras = False

    def read(self, path: Path) -> None:
        name = path.name.lower()
        if os.path.isdir(path):
            self._folder(path)
        elif name in ("setup.py", "setup.cfg") and os.path.isfile(path):
            self._project(path.with_name("pyproject.toml"))
        elif name.endswith((".toml", "uv.lock", "poetry.lock")):
            self._toml(path)
        elif name.endswith((".yml", ".yaml")):
            conda_environment.read(path, self._declared)
        else:
            self._text(path)
        self._read_named_folders()

    def _folder(self, folder: Path) -> None:
        declared = self._declared
        before = len(declared.lines) + len(declared.refusals) + len(declared.folders)
        if described := requirements_file.is_package(folder):
            self._project(folder / "pyproject.toml")
        inside = {
            x.relative_to(folder).as_posix().lower(): x
            for p in ("*", "requirements/*")
            for x in folder.glob(p)
        }
        found = [inside[name] for pattern in _IN_A_FOLDER for name in sorted(fnmatch.filter(inside, pattern))]
        found = [x for x in dict.fromkeys(found) if x.name != "pylock.toml" or lock_files.is_anothers(x)]
        if len(declared.lines) + len(declared.refusals) + len(declared.folders) == before and found:
            declared.notes.append(f"The dependencies are read from {found[0]}.")
            self.read(found.pop(0))
        elif not described:
            raise InputError(
                f"{folder} has no file of dependencies that tpuenv knows.", "Give the file with -r."
            )
        unread = [path for path in found if os.path.realpath(path) not in declared.opened]
        if others := [str(path) for path in unread if path.name not in lock_files.NAMES]:
            declared.notes.append(f"These aren't read, unless you give them with -r: {', '.join(others)}.")
        self._beside(folder)

    def _toml(self, path: Path) -> None:
        data = lock_files.load(path)
        if not lock_files.is_lock(data):
            if data and not data.keys() & {"project", "tool", "dependency-groups", "build-system"}:
                raise unknown_kind(path)
            self._project(path)
        elif requirements_file.is_package(path.parent) and path.name in ("uv.lock", "poetry.lock"):
            self._project(path.with_name("pyproject.toml"), path)
        else:
            self.has_taken_extras = True
            lock_files.read(path, self._extras, self._declared)

    def _project(self, path: Path, lock: Path | None = None) -> None:
        """Reads a package by the path of its `pyproject.toml`, and the lock file that belongs to it."""
        self.has_taken_extras = True
        install = Install(path.parent, is_given=True, chosen=tuple(self._extras))
        folders.read(path, install, self._declared, lock or folders.find_lock(path))
        self._beside(path.parent)

    def _read_named_folders(self) -> None:
        folders.read_named(self._declared)

    def _beside(self, folder: Path) -> None:
        """Reads the small files in which projects name their Python and their system packages."""
        if (folder / ".python-version").is_file():
            text = files.read_text(folder / ".python-version", files.CHUNK, errors="replace")
            self._declared.state_python(folder / ".python-version", re.sub("#.*", "", text))
        if (folder / "apt.txt").is_file():
            script.read_apt_list(folder / "apt.txt", self._declared)

    def _text(self, path: Path) -> None:
        """The file is opened once, since it may be a pipe."""
        declared = self._declared
        if path.suffix.lower() == ".ipynb":
            text = files.read_text(path, pasted.MAX_DOCUMENT)
        else:
            text = requirements_file.text_of(path)
        if pasted.is_document(text):
            cells = pasted.code_cells(text, str(path))
            if notebook.read(path, cells, declared, self._read_named_folders):
                return
        if pasted.is_document(text) or _TABLE.search(text) or _is_log(text):
            parts = pasted.of_stream(io.StringIO(text), str(path))
            listing.add(listing.of_parts(parts, str(path)), path, declared)
        elif dockerfile.is_dockerfile(path, text):
            dockerfile.read(path, text, declared, self._read_named_folders)
        elif script.is_script(path, text):
            script.read(path, text, declared, self._read_named_folders)
        elif path.suffix.lower() in _NO_REQUIREMENTS:
            raise unknown_kind(path)
        else:
            self._requirements(path, text)

    def _requirements(self, path: Path, text: str) -> None:
        declared = self._declared
        lines, refusals = len(declared.lines), len(declared.refusals)
        self._reader.read(path, text, self._read_named_folders)
        unreadable = sum("is not a requirement" in one.reason for one in declared.refusals[refusals:])
        # A few bad lines in a file that is named as requirements are mistakes, and each gets its own message.
        allowed = 10 if path.suffix.lower() in (".txt", ".in") else 0
        if unreadable > max(allowed, len(declared.lines) - lines):
            raise unknown_kind(path)


def _is_log(text: str) -> bool:
    """Says whether most of the first lines have a margin or are records, as no requirement does."""
    lines = [line for line in text[: files.CHUNK].split("\n") if line.strip()][:100]
    logged = [line for line in lines if margins.strip(line) != line or records.is_record(line)]
    return 2 * len(logged) > len(lines)
