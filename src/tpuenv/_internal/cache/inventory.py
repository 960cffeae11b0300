"""The list of what an unpacked tree holds, by which damage to it is found."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from zlib_ng import zlib_ng

from tpuenv._internal.utils import parallel
from tpuenv._internal.utils.portable import file_crc

NAME = ".tpuenv-inventory"
"""The file at the top of each tree that lists the rest."""
LINKED = ".tpuenv-linked"
"""A tree with this file at its top is made of hard links to other trees."""
_LINK_SIZE = 512
"""A hard link takes about this many bytes, with its share of the folders and of the inventory."""
Listing = dict[str, tuple[int, int, int]]
"""Each path's mode, size and CRC-32. That finds damage at several times the speed of SHA-256."""
Crcs = Mapping[str, int]
"""The CRC-32 of files, by their paths in a tree."""
SHARED_FROM = 32 << 10
"""Trees share files of this size and over. They are a tenth of the files, and nine tenths of the bytes."""


def _listing(tree: Path, known: Crcs, expected: Listing | None = None) -> Listing:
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
                crc = known[name] if name in known else file_crc(entry.path)
                found[name] = status.st_mode, status.st_size, crc
            elif stat.S_ISLNK(status.st_mode):
                found[name] = stat.S_IFLNK, 0, zlib_ng.crc32(os.fsencode(os.readlink(entry.path)))
            else:
                found[name] = status.st_mode & ~stat.S_ISGID, 0, 0
                if stat.S_ISDIR(status.st_mode):
                    folders.append(f"{name}/")
    return found


def write(tree: Path, key: str, known: Crcs) -> None:
    """Writes the inventory with the tree's key, so that one tree can't pass for another."""
    rows = [(os.fsencode(name), *facts) for name, facts in _listing(tree, known).items()]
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


def crcs(tree: Path) -> dict[str, int]:
    return {name: crc for name, (_, _, crc) in read(tree).items()}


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
    if (tree / LINKED).exists():
        return own + _LINK_SIZE * len(rows)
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


def stamp(tree: Path) -> str:
    """Gives a text that changes when anything inside the tree does. It reads no file.

    No program can set a change time back. The other figures notice a write in the same tick of the clock.
    """
    changed, written, sizes, waiting = 0, 0, 0, [os.fspath(tree)]
    try:
        while waiting:
            path = waiting.pop()
            # With a descriptor, the kernel needn't walk the whole path again for each file.
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                for entry in os.scandir(descriptor):
                    status = entry.stat(follow_symlinks=False)
                    changed += status.st_ctime_ns
                    written += status.st_mtime_ns
                    sizes += status.st_size + status.st_mode
                    if stat.S_ISDIR(status.st_mode):
                        waiting.append(f"{path}/{entry.name}")
            finally:
                os.close(descriptor)
    except OSError:
        # A tree that can't be listed must match no stamp.
        return secrets.token_hex()
    return f"{changed} {written} {sizes}"


def fault(tree: Path, key: str) -> str:
    """Reads all of the tree, and says how it differs from its inventory. A sound one gives no text."""
    try:
        owner, rows = _read(tree)
        expected = _as_listing(rows)
        found = _listing(tree, {}, expected)
    except (OSError, ValueError, msgspec.DecodeError):
        return "it can't be read, or an older tpuenv left it"
    if owner != key:
        return "it holds something else"
    if found == expected:
        return ""
    first = min(name for name in found | expected if found.get(name) != expected.get(name))
    return f"{first} {'has changed' if first in found else 'is gone'}"
