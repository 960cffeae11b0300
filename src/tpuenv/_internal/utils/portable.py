"""The helpers that a bundle's installer shares with tpuenv.

A bundle carries this file, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

try:
    from zlib_ng.zlib_ng import crc32
except ImportError:
    from zlib import crc32  # type: ignore[assignment,unused-ignore]


def _chunks(path: str | Path) -> Iterator[bytes]:
    """Reads with bare system calls, since a file object would make twice as many."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        while chunk := os.read(descriptor, 1 << 18):
            yield chunk
    finally:
        os.close(descriptor)


def file_crc(path: str | Path) -> int:
    crc = 0
    for chunk in _chunks(path):
        crc = crc32(chunk, crc)
    return crc


def file_sha256(path: str | Path) -> str:
    hasher = hashlib.sha256()
    for chunk in _chunks(path):
        hasher.update(chunk)
    return hasher.hexdigest()


@contextmanager
def temporary(folder: Path, shown: Path, locks: Sequence[int] = ()) -> Iterator[Path]:
    """Deletes `folder` after the block. If its disk fills up, the error names the path `shown`."""
    is_interrupted = False
    try:
        yield folder
    except OSError as error:
        # A failed write names no file, or a temporary one, and the user must learn which disk is full.
        is_inside = str(error.filename2 or error.filename or folder).startswith(str(folder))
        if is_inside and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(error.errno, error.strerror, str(shown)) from error
        raise
    except KeyboardInterrupt:
        is_interrupted = True
        raise
    finally:
        if is_interrupted:
            _remove_without_waiting(folder, locks)
        else:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_without_waiting(folder: Path, locks: Sequence[int]) -> None:
    """Deleting takes seconds, and Ctrl-C must not. `rm` outlives us, and keeps these descriptors' locks."""
    quiet, command = subprocess.DEVNULL, ["rm", "-rf", str(folder)]
    with suppress(OSError, subprocess.TimeoutExpired):
        child = subprocess.Popen(command, stdout=quiet, stderr=quiet, pass_fds=locks, start_new_session=True)
        child.wait(0.5)
