"""Which files glibc's loader would map when this interpreter opens a library."""

from __future__ import annotations

import os
import re
import struct
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from . import elf
from .elf import Elf, Unreadable

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER_SIZE = 48
_CACHE_ENTRY = struct.Struct("<4xII4xQ")


@dataclass
class Load:
    """One library with all that it brings in."""

    #: For each file, the libraries that it asked for and got, by the name that it used.
    links: dict[Elf, dict[str, Elf]] = field(default_factory=dict)
    #: Each file that needs a library which wasn't found, with that library's name.
    missing: list[tuple[Elf, str]] = field(default_factory=list)
    #: The names under which a later request is answered with no search.
    names: dict[str, Elf] = field(default_factory=dict)


class Loader:
    def __init__(self, executable: str, env: Mapping[str, str], cache: Path) -> None:
        self._files: dict[str, Elf | str] = {}
        self._candidates: dict[str, Elf | None] = {}
        self._cache = read_cache(cache)
        # Only the executable's $ORIGIN has its links resolved.
        self.interpreter = elf.read(os.path.realpath(executable))
        folders = re.split("[:;]", env.get("LD_LIBRARY_PATH", ""))
        self._library_path = _expand(filter(None, folders), self.interpreter.path)
        self._defaults = _default_folders(self.interpreter)
        self._inherited: tuple[str, ...] = ()
        #: The interpreter and its libraries, whose symbols every later library sees.
        self.process = Load()
        preloads = env.get("LD_PRELOAD", "").replace(":", " ").split()
        self.process = self._load(self.interpreter, self.interpreter.path, (), preloads)
        self._inherited = _expand(self.interpreter.rpath, self.interpreter.path)

    def read(self, path: str) -> Elf:
        """Gives the same object for every path to a file, since the loader maps a file once."""
        real = os.path.realpath(path)
        if real not in self._files:
            try:
                self._files[real] = elf.read(real)
            except Unreadable as error:
                self._files[real] = str(error)
        file = self._files[real]
        if isinstance(file, str):
            raise Unreadable(file)
        if file.machine != self.interpreter.machine:
            raise Unreadable("is built for another kind of machine")
        return file

    def usable(self, path: str) -> Elf | None:
        if path not in self._candidates:
            try:
                self._candidates[path] = self.read(path) if os.path.exists(path) else None
            except Unreadable:
                self._candidates[path] = None
        return self._candidates[path]

    def load(self, path: str, earlier: Iterable[Load] = ()) -> Load:
        """Open `path` in a process that has already made the `earlier` loads."""
        return self._load(self.read(path), path, earlier, ())

    def _load(self, root: Elf, path: str, earlier: Iterable[Load], preloads: Iterable[str]) -> Load:
        load = Load({root: {}})
        mapped: dict[Elf, dict[str, Elf]] = {}
        for before in reversed([self.process, *earlier]):
            load.names.update(before.names)
            mapped.update(before.links)
        # A library with no soname is known by the file name that its first user asked for.
        load.names.setdefault(root.soname or os.path.basename(path), root)
        queue = deque([(root, path, self._inherited)])
        while queue:
            file, path, inherited = queue.popleft()
            # An RPATH also serves everything further down; a RUNPATH serves its own file alone.
            rpath = (*_expand(file.rpath, path), *inherited)
            needed = (*preloads, *file.needed) if file is root else file.needed
            for name in needed:
                found = mapped.get(file, {}).get(name) or load.names.get(name)
                where = found.path if found else self._search(name, file, path, rpath)
                found = found or (self.usable(where) if where else None)
                if not found:
                    load.missing.append((file, name))
                    continue
                load.links[file][name] = found
                load.names.setdefault(name, found)
                load.names.setdefault(found.soname or name, found)
                if found not in load.links:
                    load.links[found] = {}
                    queue.append((found, where, rpath))
        return load

    def _search(self, name: str, file: Elf, path: str, rpath: tuple[str, ...]) -> str:
        return next(filter(self.usable, self._places(name, file, path, rpath)), "")

    def _places(self, name: str, file: Elf, path: str, rpath: tuple[str, ...]) -> Iterator[str]:
        if "/" in name:
            yield from _expand([name], path)
            return
        if file.runpath is None:
            folders = (*rpath, *self._library_path)
        else:
            folders = (*self._library_path, *_expand(file.runpath, path))
        yield from (f"{folder}/{name}" for folder in folders)
        yield from self._cache.get(name, ())
        yield from (f"{folder}/{name}" for folder in self._defaults)


def _expand(folders: Iterable[str], path: str) -> tuple[str, ...]:
    origin = os.path.dirname(path)
    return tuple(folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in folders)


def _default_folders(interpreter: Elf) -> tuple[str, ...]:
    """Lists the folders of every common layout, since the real defaults are compiled into the loader."""
    own = os.path.dirname(os.path.realpath(interpreter.loader or "/lib/ld.so"))
    multiarch = sysconfig.get_config_var("MULTIARCH") or f"{os.uname().machine}-linux-gnu"
    return (own, *(f"{top}/{lib}" for lib in (f"lib/{multiarch}", "lib64", "lib") for top in ("", "/usr")))


def read_cache(path: Path) -> dict[str, list[str]]:
    """Gives each library's files in `ld.so.cache`. Like the loader, it ignores a missing or corrupt cache."""
    found: dict[str, list[str]] = {}
    try:
        data = path.read_bytes()
        # Before glibc 2.32 a table in an older format came first.
        data = data[data.index(_CACHE_MAGIC) :]
        (count,) = struct.unpack_from("<I", data, len(_CACHE_MAGIC))
        entries = _CACHE_ENTRY.iter_unpack(
            data[_CACHE_HEADER_SIZE : _CACHE_HEADER_SIZE + count * _CACHE_ENTRY.size]
        )
        # The baseline build comes first: those for particular processors offer the same symbols.
        for key, value, _ in sorted(entries, key=lambda entry: entry[2]):
            name, file = (os.fsdecode(data[start : data.index(0, start)]) for start in (key, value))
            found.setdefault(name, []).append(file)
    except (OSError, ValueError, struct.error):
        return {}
    return found
