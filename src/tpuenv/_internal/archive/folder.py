"""The destination that writes entries into a folder."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile

from zlib_ng import zlib_ng

from tpuenv._internal.archive.entries import MTIME, Entry
from tpuenv._internal.utils import parallel
from tpuenv.errors import FaultError

_FICLONE = 0x40049409
_WORTH_CLONING = 1 << 16


def _open_new(target: str) -> int:
    """Gives a new file's bare descriptor, since a file object would make twice as many system calls."""
    return os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def _write_all(descriptor: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[os.write(descriptor, left) :]


def _finish(descriptor: int, mode: int) -> None:
    os.fchmod(descriptor, mode & 0o755 | 0o600)
    os.utime(descriptor, (MTIME, MTIME))


class Writer:
    """Writes entries below `root`, less the leading `strip`. A later entry replaces an earlier one.

    Owners and set-id bits are dropped, and nothing is written through a link that leaves `root`.
    """

    def __init__(self, root: Path, strip: str = "") -> None:
        self._root, self._base, self._strip = root, os.path.realpath(root), strip
        self._safe: set[str] = set()
        self.crcs: dict[str, int] = {}
        """The CRC-32 of files that it has written, by their paths below `root`."""

    def passing(self, entry: Entry, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Writes an entry whose content is `chunks`, and passes each chunk on as it goes."""
        if entry.path == self._strip:
            return
        target = self._place(entry.path)
        if entry.kind == "dir":
            os.makedirs(target, exist_ok=True)
            return
        try:
            descriptor = self._create(entry, target)
        except FileExistsError:
            os.unlink(target)
            # The old entry may have been a link to a folder, or a file that is known by another path.
            self._safe.clear()
            self.crcs.clear()
            descriptor = self._create(entry, target)
        if descriptor is None:
            return
        crc = 0
        try:
            for chunk in chunks:
                crc = zlib_ng.crc32(chunk, crc)
                _write_all(descriptor, chunk)
                yield chunk
            _finish(descriptor, entry.mode)
        finally:
            os.close(descriptor)
        self.crcs[target[len(self._base) + 1 :]] = crc

    def _create(self, entry: Entry, target: str) -> int | None:
        """Makes a link, or opens a new file."""
        if entry.kind == "symlink":
            os.symlink(entry.link, target)
        elif entry.kind == "hardlink":
            os.link(self._place(entry.link), target, follow_symlinks=False)
        else:
            return _open_new(target)
        return None

    def _place(self, path: str) -> str:
        target = self._base + path.removeprefix(self._strip)
        parent = target.rpartition("/")[0]
        if parent not in self._safe:
            if os.path.commonpath([self._base, os.path.realpath(parent)]) != self._base:
                raise FaultError(f"{path} would be written through a link that leaves {self._root}.")
            os.makedirs(parent, exist_ok=True)
            self._safe.add(parent)
        return target


def write(entries: Iterable[Entry], root: Path, strip: str = "") -> dict[str, int]:
    """Writes all the entries as a `Writer` does, and gives its CRCs."""
    writer = Writer(root, strip)
    for entry in entries:
        parallel.checkpoint()
        for _ in writer.passing(entry, entry.chunks()):
            parallel.checkpoint()
    return writer.crcs


def copy(source: str, target: str) -> None:
    """Copies a link, or a file that `write` made. Btrfs and XFS share the blocks until one is edited."""
    status = os.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
        return
    old = os.open(source, os.O_RDONLY)
    try:
        new = _open_new(target)
        try:
            if not (status.st_size > _WORTH_CLONING and _clone(old, new)):
                left = status.st_size
                while left and (sent := os.sendfile(new, old, None, left)):
                    left -= sent
            _finish(new, status.st_mode)
        finally:
            os.close(new)
    finally:
        os.close(old)


def can_clone(source: Path, target: Path) -> bool:
    """Says whether `copy` from one folder to the other shares the blocks, and so takes next to no space."""
    try:
        with TemporaryFile(dir=source) as old, TemporaryFile(dir=target) as new:
            return _clone(old.fileno(), new.fileno())
    except OSError:
        return False


def _clone(old: int, new: int) -> bool:
    try:
        fcntl.ioctl(new, _FICLONE, old)
    except OSError:
        return False
    return True


def overlay(source: str, target: str) -> None:
    """Hard-links all of `source` into `target`, replacing what is there as an upper layer does."""
    present = {entry.name: entry.is_dir(follow_symlinks=False) for entry in os.scandir(target)}
    for entry in os.scandir(source):
        path = f"{target}/{entry.name}"
        is_folder, was_folder = entry.is_dir(follow_symlinks=False), present.get(entry.name, False)
        if was_folder and not is_folder:
            shutil.rmtree(path)
        elif entry.name in present and not was_folder:
            os.unlink(path)
        if is_folder:
            if not was_folder:
                os.mkdir(path)
            overlay(entry.path, path)
        else:
            os.link(entry.path, path, follow_symlinks=False)
