"""A look into a zip or tar archive of the user's."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO

MAX_MEMBERS = 20_000
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# zipfile raises RuntimeError for a member with a password, or with a compression that it lacks.
_UNREADABLE = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


def first_members(path: Path, name: str, limit: int) -> Iterator[tuple[str, IO[bytes]]]:
    """Gives the name and the content of an archive's files, until they add up to `limit` bytes.

    A file whose `name` is no archive's has none, and a damaged archive has those before the damage.
    """
    if name.lower().endswith(".zip"):
        members = _of_zip(path)
    elif name.lower().endswith(_TARS):
        members = _of_tar(path)
    else:
        return
    with suppress(*_UNREADABLE):
        for member_name, stream in islice(members, MAX_MEMBERS):
            data = stream.read(limit)
            yield member_name, io.BytesIO(data)
            limit -= len(data)
            if limit <= 0:
                return


def _of_zip(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        # With the small files first, a key is found behind any amount of data.
        for member in sorted(archive.infolist(), key=lambda member: member.file_size):
            with archive.open(member) as stream:
                yield member.filename, stream


def _of_tar(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(path) as archive:
        for member in archive:
            stream = archive.extractfile(member) if member.isfile() else None
            yield member.name, stream or io.BytesIO()
