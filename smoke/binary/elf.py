"""Read what the dynamic loader reads of a 64-bit little-endian ELF file.

Everything is found through the program headers, as the loader finds it: section headers may be stripped.
"""

from __future__ import annotations

import mmap
import os
import stat
import struct
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_NEEDED, _HASH, _STRTAB, _SYMTAB, _SONAME, _RPATH, _RUNPATH = 1, 4, 5, 6, 14, 15, 29
_GNU_HASH, _VERSYM, _VERDEF, _VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE
_STB_LOCAL, _STB_GLOBAL = 0, 1
_VER_FLG_WEAK = 2
# Name, binding and type, and section; the value and the size play no part in a lookup by name.
_SYMBOL = struct.Struct("<IBxH16x")
_SYMBOLS_AT_ONCE = 4096
# Version indexes have 15 bits, which bounds a corrupt table.
_MOST_VERSIONS = 0x7FFF


class Unreadable(Exception):
    """The message completes "the file ..."."""


class Symbol(NamedTuple):
    name: bytes
    version: str = ""
    #: The library that had this version when the file was linked.
    library: str = ""


@dataclass(frozen=True, eq=False)
class Elf:
    path: str
    machine: int
    #: The dynamic loader, for an executable.
    loader: str
    soname: str
    needed: tuple[str, ...]
    rpath: tuple[str, ...]
    #: None where there is no RUNPATH; even an empty one turns every RPATH off.
    runpath: tuple[str, ...] | None
    versions: frozenset[str]
    #: Pairs of a library and a version that it must define.
    needed_versions: tuple[tuple[str, str], ...]
    #: The symbols that it needs from others. Weak ones are left out, as they may stay unresolved.
    undefined: tuple[Symbol, ...]


def read(path: str) -> Elf:
    with mapped(path) as data:
        file = _File(data)
        defined, wanted = file.defined_versions(), file.needed_versions()
        undefined = []
        for name, binding, section, index in file.symbols():
            if not section and name and binding == _STB_GLOBAL:
                version, library, _ = wanted.get(index, ("", "", False))
                undefined.append(Symbol(file.string(name), version, library))
        sonames = file.texts(_SONAME)
        runpath = file.folders(_RUNPATH) if _RUNPATH in file.tags else None
        return Elf(
            path=path,
            machine=file.machine,
            loader=file.loader,
            soname=sonames[-1] if sonames else "",
            needed=file.texts(_NEEDED),
            rpath=file.folders(_RPATH) if runpath is None else (),
            runpath=runpath,
            versions=frozenset(defined.values()),
            needed_versions=tuple((library, name) for name, library, weak in wanted.values() if not weak),
            undefined=tuple(undefined),
        )


def exports(path: str, among: Container[bytes]) -> list[Symbol]:
    """Lists the exports that are in `among`. A framework has too many to keep them all."""
    with mapped(path) as data:
        file = _File(data)
        # Index 1 is the file's own name, and stands for no version.
        versions = {**file.defined_versions(), 1: ""}
        return [
            Symbol(name, versions.get(version, ""))
            for offset, binding, section, version in file.symbols()
            if section and binding != _STB_LOCAL and (name := file.string(offset)) in among
        ]


@contextmanager
def mapped(path: str) -> Iterator[mmap.mmap]:
    try:
        status = os.stat(path)
        # Opening a named pipe would block.
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            raise Unreadable("is not an ELF file")
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data
    except OSError as error:
        raise Unreadable(f"cannot be read ({error.strerror})") from error
    except (struct.error, ValueError, OverflowError, KeyError) as error:
        raise Unreadable("is truncated or corrupt") from error


class _File:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        if data[:4] != b"\x7fELF":
            raise Unreadable("is not an ELF file")
        word_size, byte_order, self.machine, table, count = struct.unpack_from("<4xBB12xH12xQ16xH", data)
        if (word_size, byte_order) != (2, 1):
            raise Unreadable("is built for another kind of machine")
        self.loader = ""
        self.segments: list[tuple[int, int, int]] = []
        dynamic = None
        for index in range(count):
            kind, offset, address, size = struct.unpack_from("<I4xQQ8xQ", data, table + 56 * index)
            if kind == _PT_LOAD:
                if offset + size > len(data):
                    raise ValueError("a segment ends after the file")
                self.segments.append((address, size, offset))
            elif kind == _PT_DYNAMIC:
                dynamic = address
            elif kind == _PT_INTERP:
                self.loader = os.fsdecode(self._until_nul(offset))
        if dynamic is None:
            raise Unreadable("is not a shared library")
        self.tags: dict[int, list[int]] = {}
        for position in range(self._offset(dynamic), len(data), 16):
            tag, value = struct.unpack_from("<QQ", data, position)
            if not tag:
                break
            self.tags.setdefault(tag, []).append(value)
        self.strings = self._table(_STRTAB)

    def string(self, offset: int) -> bytes:
        return self._until_nul(self.strings + offset)

    def text(self, offset: int) -> str:
        return os.fsdecode(self.string(offset))

    def texts(self, tag: int) -> tuple[str, ...]:
        return tuple(map(self.text, self.tags.get(tag, ())))

    def folders(self, tag: int) -> tuple[str, ...]:
        return tuple(folder for text in self.texts(tag) for folder in text.split(":") if folder)

    def symbols(self) -> Iterator[tuple[int, int, int, int]]:
        """Each symbol's name offset, binding, section and version index."""
        count, table = self._symbol_count(), self._table(_SYMTAB)
        if table + count * _SYMBOL.size > len(self.data):
            raise ValueError("the symbols end after the file")
        for first in range(0, count, _SYMBOLS_AT_ONCE):
            length = min(_SYMBOLS_AT_ONCE, count - first)
            versions = (1,) * length
            if _VERSYM in self.tags:
                versions = struct.unpack_from(f"<{length}H", self.data, self._table(_VERSYM) + 2 * first)
            start = table + first * _SYMBOL.size
            rows = _SYMBOL.iter_unpack(self.data[start : start + length * _SYMBOL.size])
            for (name, info, section), version in zip(rows, versions):
                yield name, info >> 4, section, version & _MOST_VERSIONS

    def defined_versions(self) -> dict[int, str]:
        found = {}
        if _VERDEF in self.tags:
            for position, (index, names) in self._chain(self._table(_VERDEF), "<4xH6xII"):
                found[index] = self.text(*struct.unpack_from("<I", self.data, position + names))
        return found

    def needed_versions(self) -> dict[int, tuple[str, str, bool]]:
        """Maps each index to its version, its library, and whether it may be missing."""
        found, count = {}, 0
        if _VERNEED in self.tags:
            for position, (library, entries) in self._chain(self._table(_VERNEED), "<4xIII"):
                for _, (flags, index, name) in self._chain(position + entries, "<4xHHII"):
                    # Each chain is bounded, but corrupt ones that overlap would take quadratic time.
                    if (count := count + 1) > _MOST_VERSIONS:
                        raise ValueError("the version tables have no end")
                    entry = self.text(name), self.text(library), bool(flags & _VER_FLG_WEAK)
                    found[index & _MOST_VERSIONS] = entry
        return found

    def _chain(self, position: int, layout: str) -> Iterator[tuple[int, list[int]]]:
        """Follows a list of records in which the last field is the distance to the next record."""
        for _ in range(_MOST_VERSIONS):
            *fields, step = struct.unpack_from(layout, self.data, position)
            yield position, fields
            if not step:
                return
            position += step
        raise ValueError("a version table has no end")

    def _symbol_count(self) -> int:
        """Works the count out from a hash table, since the dynamic section doesn't state it."""
        if _HASH in self.tags:
            return int(struct.unpack_from("<4xI", self.data, self._table(_HASH))[0])
        start = self._table(_GNU_HASH)
        buckets, unhashed, filter_words = struct.unpack_from("<III", self.data, start)
        start += 16 + 8 * filter_words
        last: int = max(struct.unpack_from(f"<{buckets}I", self.data, start), default=0)
        if not last or last < unhashed:
            return int(unhashed)
        # The low bit marks the end of a chain, and the last chain ends with the last symbol.
        while not struct.unpack_from("<I", self.data, start + 4 * (buckets + last - unhashed))[0] & 1:
            last += 1
        return last + 1

    def _table(self, tag: int) -> int:
        return self._offset(self.tags[tag][-1])

    def _offset(self, address: int) -> int:
        for start, size, offset in self.segments:
            if start <= address < start + size:
                return offset + address - start
        raise ValueError("an address lies in no segment")

    def _until_nul(self, start: int) -> bytes:
        end = self.data.find(b"\0", start)
        if end < start:
            raise ValueError("a string has no end")
        return self.data[start:end]
