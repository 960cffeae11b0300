"""The destination that writes entries into a folder."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from tpuenv._internal.archive.entries import MTIME, Entry
from tpuenv._internal.utils import parallel
from tpuenv.errors import FaultError

_FICLONE = 0x40049409
_WORTH_CLONING = 1 << 16


@contextmanager
def _created(target: str, mode: int) -> Iterator[int]:
    """Gives a new file's bare descriptor, since a file object would make twice as many system calls."""
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        yield descriptor
        os.fchmod(descriptor, mode & 0o755 | 0o600)
        os.utime(descriptor, (MTIME, MTIME))
    finally:
        os.close(descriptor)


def _write_file(entry: Entry, target: str) -> None:
    with _created(target, entry.mode) as descriptor:
        for data in entry.chunks():
            chunk = memoryview(data)
            while chunk:
                chunk = chunk[os.write(descriptor, chunk) :]


def write(entries: Iterable[Entry], root: Path, strip: str = "") -> None:
    """Writes each entry below `root`, less the leading `strip`. A later entry replaces an earlier one.

    Owners and set-id bits are dropped, and nothing is written through a link that leaves `root`.
    """
    base = os.path.realpath(root)
    safe: set[str] = set()

    def place(path: str) -> str:
        target = base + path.removeprefix(strip)
        parent = os.path.dirname(target)
        if parent not in safe:
            if os.path.commonpath([base, os.path.realpath(parent)]) != base:
                raise FaultError(f"{path} would be written through a link that leaves {root}.")
            os.makedirs(parent, exist_ok=True)
            safe.add(parent)
        return target

    def make(entry: Entry, target: str) -> None:
        if entry.kind == "symlink":
            os.symlink(entry.link, target)
        elif entry.kind == "hardlink":
            os.link(place(entry.link), target, follow_symlinks=False)
        else:
            _write_file(entry, target)

    for entry in entries:
        parallel.checkpoint()
        if entry.path == strip:
            continue
        target = place(entry.path)
        if entry.kind == "dir":
            os.makedirs(target, exist_ok=True)
            continue
        try:
            make(entry, target)
        except FileExistsError:
            os.unlink(target)
            safe.clear()
            make(entry, target)


def copy(source: str, target: str) -> None:
    """Copies a link, or a file that `write` made. Btrfs and XFS share the blocks until one is edited."""
    status = os.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
        return
    old = os.open(source, os.O_RDONLY)
    try:
        with _created(target, status.st_mode) as new:
            if not (status.st_size > _WORTH_CLONING and _clone(old, new)):
                left = status.st_size
                while left and (sent := os.sendfile(new, old, None, left)):
                    left -= sent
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
