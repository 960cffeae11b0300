"""The list of an environment's files, and how a prefix differs from it.

A bundle carries this file, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import json
import os
import posixpath
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from tpuenv._internal.utils import portable

T = TypeVar("T")

PATH = "share/tpuenv/record.json"
FORMAT = 1
UNCHECKED = ""
"""In a listing, this stands for a file that must be there and may hold anything."""
_UNREADABLE = "unreadable"
_BATCH = 64
KERNEL_SITE = "share/tpuenv/kernel/lib/python/site-packages"
# Python or the loader would take up a file at one of these paths. A folder's path ends with a slash here.
_LOADED = re.compile(
    r"lib/python[\d.]+(/|\.zip$)|share/tpuenv/|bin/[^/]+(/|\.(py|pyc|so|_pth|cfg)$)|lib/[^/]+\.so(\.[\d.]+)?$"
)


@dataclass(frozen=True)
class Record:
    name: str
    prefix: str
    files: dict[str, str]
    """What `describe` said of each file, by its path in the prefix."""
    inputs: str
    """A hash of all that the environment was made from, if that is known."""


@dataclass
class Survey:
    """What a prefix holds. A folder that we didn't install is one item, and isn't looked into."""

    ours: set[str] = field(default_factory=set)
    """The files that are as they were installed, their folders, and their bytecode."""
    edited: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    """What is new and would change how programs run."""
    data: list[str] = field(default_factory=list)
    """The rest of what is new."""

    def drop_bytecode(self, prefix: Path) -> None:
        """Deletes all bytecode, which Python prefers to the source and which the record doesn't cover."""
        for name in self.ours:
            if name.endswith("/__pycache__"):
                shutil.rmtree(prefix / name, ignore_errors=True)


def describe(path: str) -> str:
    """Gives a file's size and CRC-32 and whether it is executable, or a link's target.

    A stronger hash would be many times slower, and whoever could forge this one could rewrite the record.
    """
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        return f"-> {os.readlink(path)}"
    if not (stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK)):
        return _UNREADABLE
    return of_file(status.st_mode, status.st_size, portable.file_crc(path))


def of_file(mode: int, size: int, crc: int) -> str:
    return f"{size} {crc:08x}" + (" x" if mode & stat.S_IXUSR else "")


def size(described: str) -> int:
    """Gives the size in a file's description. A link has none."""
    first = described.partition(" ")[0]
    return int(first) if first.isdecimal() else 0


def _is_one_of(path: str, expected: set[str]) -> bool:
    """Says whether the file fits a description, or a sha256 as locks and wheels give it."""
    described = describe(path)
    if described == _UNREADABLE:
        return False
    # Some file systems show every file as executable, so only the loss of that counts.
    if expected & {described, re.sub(" x$", "", described), UNCHECKED}:
        return True
    return not os.path.islink(path) and portable.file_sha256(path) in expected


def _each(function: Callable[[str], T], names: Sequence[str]) -> dict[str, T]:
    """Calls the function in threads, on many names at a time, since most files are small."""

    def batch(start: int) -> dict[str, T]:
        return {name: function(name) for name in names[start : start + _BATCH]}

    found = {}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for results in pool.map(batch, range(0, len(names), _BATCH)):
            found.update(results)
    return found


def _walk(root: Path, folder: str = "") -> Iterator[str]:
    for entry in os.scandir(f"{root}/{folder}"):
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(root, f"{folder}{entry.name}/")
        else:
            yield folder + entry.name


def listing(root: Path, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """Describes each file below `root`. Those that are `known` aren't read."""
    known, names = known or {}, sorted(_walk(root))
    described = _each(lambda name: describe(f"{root}/{name}"), [name for name in names if name not in known])
    return {name: known.get(name) or described[name] for name in names}


def folders(names: Iterable[str]) -> set[str]:
    """Gives every folder that lies on the way to one of these paths."""
    found = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in found:
            found.add(name)
    return found


def write(
    root: Path,
    name: str,
    prefix: Path,
    known: Mapping[str, str] | None = None,
    inputs: str = "",
    also: Collection[str] = (),
) -> None:
    """Records the new environment in `root`, which is about to become `prefix`.

    `also` are those of the `known` files that belong to it and aren't in `root`.
    """
    listed = {**listing(root, known), **{path: (known or {})[path] for path in also}}
    content = {"format": FORMAT, "name": name, "prefix": str(prefix), "inputs": inputs}
    (root / PATH).parent.mkdir(parents=True, exist_ok=True)
    (root / PATH).write_text(json.dumps({**content, "files": dict(sorted(listed.items()))}))


def read(prefix: Path) -> Record | None:
    """Gives None if the record is missing or damaged."""
    try:
        content = json.loads((prefix / PATH).read_bytes())
        listed = {name: str(described) for name, described in content["files"].items()}
        return Record(str(content["name"]), str(content["prefix"]), listed, str(content.get("inputs")))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def wheel_listing(prefix: Path, info: str) -> dict[str, str]:
    """Reads the RECORD in the folder `info`, which says what an installer wrote for one package."""
    found = {}
    try:
        lines = (prefix / info / "RECORD").read_text("utf-8").splitlines()
        for name, checksum, _ in csv.reader(filter(None, lines)):
            algorithm, _, value = checksum.partition("=")
            described = base64.urlsafe_b64decode(f"{value}==").hex() if algorithm == "sha256" else UNCHECKED
            found[posixpath.normpath(f"{info}/../{name}")] = described
    except (OSError, ValueError, csv.Error):
        return {}
    return found


def is_as_listed(prefix: Path, listed: Mapping[str, str]) -> bool:
    """Says whether each file that has a hash in the listing is there with that content."""
    paths = {f"{prefix}/{name}": described for name, described in listed.items() if described != UNCHECKED}
    return all(os.path.lexists(path) and _is_one_of(path, {described}) for path, described in paths.items())


def wheel_listings(prefix: Path) -> list[dict[str, str]]:
    """Gives what the wheels that we installed say of themselves, for a prefix that has no record."""
    sites = ("lib/python*/site-packages", KERNEL_SITE)
    ours = {hashlib.sha256(b"tpuenv\n").hexdigest()}
    # conda-forge's Python has a link from `python3.1` to its library.
    marks = [path for site in sites for path in prefix.glob(f"{site}/*.dist-info/INSTALLER")]
    real = {os.path.realpath(mark.parent) for mark in marks if _is_one_of(str(mark), ours)}
    infos = [os.path.relpath(folder, prefix) for folder in real]
    found = []
    for info in infos:
        # Of the kernel's packages, only what lies in its own folder is installed.
        start = KERNEL_SITE if info.startswith(KERNEL_SITE) else ""
        found.append({name: x for name, x in wheel_listing(prefix, info).items() if name.startswith(start)})
    return found


def survey(prefix: Path, listings: Sequence[Mapping[str, str]], ignored: Collection[str] = ()) -> Survey:
    """Reads the prefix. A file is ours if it is what any of the listings says."""
    expected = {PATH: {UNCHECKED}}
    for listed in listings:
        for name, described in listed.items():
            expected.setdefault(name, set()).add(described)
    our_folders = folders(expected)
    found, present, pending = Survey(), [], [""]
    while pending:
        folder = pending.pop()
        for entry in os.scandir(f"{prefix}/{folder}"):
            name, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
            if name in ignored:
                continue
            if is_folder and name in our_folders:
                found.ours.add(name)
                pending.append(f"{name}/")
            elif name in expected:
                present.append(name)
            elif not _LOADED.match(name + "/" * is_folder):
                found.data.append(name)
            elif is_folder and entry.name == "__pycache__":
                found.ours.add(name)
            else:
                found.added.append(name)
    for name, is_ours in _each(lambda name: _is_one_of(f"{prefix}/{name}", expected[name]), present).items():
        if is_ours:
            found.ours.add(name)
        else:
            found.edited.append(name)
    found.missing = sorted(expected.keys() - {PATH, *present} - found.ours)
    _add_scripts(prefix, found)
    for names in (found.edited, found.added, found.data):
        names.sort()
    return found


def _add_scripts(prefix: Path, found: Survey) -> None:
    """Counts the scripts that pip installed with an added package as added too, and not as data."""
    infos = [name for name in found.added if name.endswith(".dist-info")]
    scripts = {name for info in infos for name in wheel_listing(prefix, info) if name.startswith("bin/")}
    found.added += [name for name in found.data if name in scripts]
    found.data = [name for name in found.data if name not in scripts]
