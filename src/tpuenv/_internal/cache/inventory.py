"""The list of what an unpacked tree holds, by which damage to it is found."""

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from zlib_ng import zlib_ng

from tpuenv._internal.utils import parallel
from tpuenv._internal.utils.portable import file_crc

NAME = ".tpuenv-inventory"
"""The file at the top of each tree that lists the rest."""
Listing = dict[str, tuple[int, int, int]]
"""Each path's mode, size and CRC-32. That finds damage at several times the speed of SHA-256."""
SHARED_FROM = 32 << 10
"""Trees share files of this size and over. They are a tenth of the files, and nine tenths of the bytes."""


def _listing(tree: Path, expected: Listing | None = None) -> Listing:
    found: Listing = {}
    folders = [""]
    while folders:
        parallel.checkpoint()
        folder = folders.pop()
        for entry in os.scandir(f"{tree}/{folder}"):
            name, status = folder + entry.name, entry.stat(follow_symlinks=False)
            if name == NAME:
                continue
            if entry.name == "__pycache__" and expected is not None and name not in expected:
                # Python writes this as it runs from a tree. Nothing vouches for it, so it isn't used again.
                shutil.rmtree(entry.path, ignore_errors=True)
            elif stat.S_ISREG(status.st_mode):
                found[name] = status.st_mode, status.st_size, file_crc(entry.path)
            elif stat.S_ISLNK(status.st_mode):
                found[name] = stat.S_IFLNK, 0, zlib_ng.crc32(os.fsencode(os.readlink(entry.path)))
            else:
                found[name] = status.st_mode & ~stat.S_ISGID, 0, 0
                if stat.S_ISDIR(status.st_mode):
                    folders.append(f"{name}/")
    return found


def write(tree: Path, key: str) -> None:
    """Writes the inventory with the tree's key, so that one tree can't pass for another."""
    rows = [(os.fsencode(name), *facts) for name, facts in _listing(tree).items()]
    (tree / NAME).write_bytes(msgspec.msgpack.encode([key, rows]))


class _Row(msgspec.Struct, array_like=True, gc=False):
    name: bytes
    mode: int
    size: int
    crc: int


def _read(tree: Path) -> tuple[str, list[_Row]]:
    return msgspec.msgpack.decode((tree / NAME).read_bytes(), type=tuple[str, list[_Row]])


def read(tree: Path) -> Listing:
    """Gives the inventory of a tree that is known to be sound."""
    return _as_listing(_read(tree)[1])


def _as_listing(rows: Iterable[_Row]) -> Listing:
    return {os.fsdecode(row.name): (row.mode, row.size, row.crc) for row in rows}


def size(tree: Path, counted: set[int]) -> int | None:
    """Adds up a tree's files many times faster than a walk. A tree with no sound inventory gives None.

    A shared file whose inode is in `counted` is left out, and the others' inodes are added there.
    """
    try:
        _, rows = _read(tree)
        large = {os.lstat(_path(tree, row)).st_ino: row.size for row in rows if row.size >= SHARED_FROM}
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    own = sum(large[inode] for inode in large.keys() - counted)
    counted.update(large)
    return own + sum(row.size for row in rows if row.size < SHARED_FROM)


def _path(tree: Path, row: _Row) -> str:
    return f"{tree}/{os.fsdecode(row.name)}"


def _likeness(row: _Row) -> tuple[bytes, int, int, int]:
    """Identifies a file by its base name, since its path in a layer differs from that in its package."""
    return os.path.basename(row.name), row.mode, row.size, row.crc


def share(tree: Path, twins: Iterable[Path]) -> None:
    """Makes hard links of a new tree's large files, where a tree with the same package has them too.

    The folder above `tree` must be ours to write in.
    """
    theirs: dict[tuple[bytes, int, int, int], str] = {}
    for twin in twins:
        # A twin may be damaged, or removed at any moment. The tree then keeps its own files.
        with suppress(OSError, ValueError, msgspec.DecodeError):
            theirs |= {_likeness(row): _path(twin, row) for row in _read(twin)[1] if row.size >= SHARED_FROM}
    spare = tree.with_name("link")
    for row in _read(tree)[1]:
        if source := theirs.get(_likeness(row)):
            parallel.checkpoint()
            with suppress(OSError, ValueError):
                os.link(source, spare, follow_symlinks=False)
                status = spare.lstat()
                if (status.st_mode, status.st_size) == (row.mode, row.size) and file_crc(spare) == row.crc:
                    spare.replace(_path(tree, row))
            spare.unlink(missing_ok=True)


def fault(tree: Path, key: str) -> str:
    """Reads all of the tree, and says how it differs from its inventory. A sound one gives no text."""
    try:
        owner, rows = _read(tree)
        expected = _as_listing(rows)
        found = _listing(tree, expected)
    except (OSError, ValueError, msgspec.DecodeError):
        return "it can't be read, or an older tpuenv left it"
    if owner != key:
        return "it holds something else"
    if found == expected:
        return ""
    first = min(name for name in found | expected if found.get(name) != expected.get(name))
    return f"{first} {'has changed' if first in found else 'is gone'}"
