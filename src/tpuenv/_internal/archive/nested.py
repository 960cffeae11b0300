"""The plain files inside a file of the user's, through any nesting of archives and compression.

A format is known by its first bytes, since a name may say anything.
"""

import bz2
import gzip
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import zstandard

from tpuenv._internal.utils import files

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_DEPTH = 12
MAX_MEMBERS = 200_000
MAX_BYTES = 10**9
MAX_GROWTH = 50
"""A file may unpack to `MAX_BYTES`, and to this many times its own size on top of that."""
_HEAD = 512
_PIECE = 1 << 16
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00|\x5d\x00\x00..\xff{8}": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda stream: zstandard.ZstdDecompressor().stream_reader(
        stream, read_across_frames=True
    ),
}
_UNSEARCHABLE = {
    b"7z\xbc\xaf\x27\x1c": "a 7z archive",
    b"Rar!\x1a\x07": "a RAR archive",
    b"\x04\x22\x4d\x18": "compressed with LZ4",
    b"!<arch>\ndebian-binary": "a Debian package",
    b"hsqs": "a SquashFS image",
    b"PACK\0\0\0\2": "a pack of git's",
    b"# v2 git bundle\n": "a git bundle",
    b"# v3 git bundle\n": "a git bundle",
}
DAMAGE = (
    *(OSError, EOFError, ValueError),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError),
)

Trail = tuple[str, ...]
"""A member's name in each archive around it, from the outermost on. The file itself has none."""


@dataclass(frozen=True)
class Part:
    """One plain file. Its content can be read only until the next part is asked for."""

    trail: Trail
    content: IO[bytes]
    obstacle: str = ""
    """Why the content can't be had, like `is a 7z archive`."""


class TooLarge(Exception):
    """A file unpacks to more than the limits allow."""


class _Unpacked(io.RawIOBase):
    """What an archive or a decompressor gives. It ends at any damage, and keeps what came before."""

    def __init__(self, stream: IO[bytes], count: Callable[[int], None]) -> None:
        self._read, self._count = getattr(stream, "read1", stream.read), count
        self._is_damaged = False
        self.head = b""
        while len(self.head) < _HEAD and (piece := self._next(_HEAD)):
            self.head += piece
        self._unread = io.BytesIO(self.head)

    def _next(self, size: int) -> bytes:
        try:
            data: bytes = b"" if self._is_damaged else self._read(min(size, _PIECE))
        except DAMAGE:
            self._is_damaged, data = True, b""
        self._count(len(data))
        return data

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._unread.read(len(view)) or self._next(len(view))
        view[: len(data)] = data
        return len(data)


@dataclass
class _Walk:
    bytes_left: int
    members_left: int

    def _count(self, size: int = 0, members: int = 0) -> None:
        self.bytes_left -= size
        self.members_left -= members
        if self.bytes_left < 0 or self.members_left < 0:
            raise TooLarge

    def parts(self, stream: IO[bytes], head: bytes, trail: Trail, depth: int) -> Iterator[Part]:
        decompress = next((how for start, how in _DECOMPRESSORS.items() if re.match(start, head, re.S)), None)
        closed = next((kind for start, kind in _UNSEARCHABLE.items() if head.startswith(start)), "")
        if closed or depth > MAX_DEPTH:
            yield Part(trail, io.BytesIO(), f"is {closed or f'packed over {MAX_DEPTH} times'}")
        elif decompress:
            yield from self._inner(decompress(stream), trail, depth)
        elif head[257:262] == b"ustar":
            yield from self._of_tar(stream, trail, depth)
        # A zipapp is a zip archive behind a line that names its interpreter.
        elif re.match(rb"(#![^\n]*\n)?PK\x03\x04", head):
            yield from self._of_zip(stream, trail, depth)
        else:
            yield Part(trail, stream)

    def _inner(self, stream: IO[bytes], trail: Trail, depth: int) -> Iterator[Part]:
        unpacked = _Unpacked(stream, self._count)
        return self.parts(io.BufferedReader(unpacked), unpacked.head, trail, depth + 1)

    def _of_tar(self, stream: IO[bytes], trail: Trail, depth: int) -> Iterator[Part]:
        # With `ignore_zeros`, a second archive that was appended to the first is read too.
        with (
            suppress(tarfile.TarError),
            tarfile.open(fileobj=stream, mode="r|", ignore_zeros=True) as archive,
        ):
            for member in archive:
                self._count(members=1)
                if member.isfile() and (content := archive.extractfile(member)):
                    yield from self._inner(content, (*trail, member.name), depth)

    def _of_zip(self, stream: IO[bytes], trail: Trail, depth: int) -> Iterator[Part]:
        if not stream.seekable():
            # A zip archive is read from its end.
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                yield from self._of_zip(copy, trail, depth)
            return
        try:
            archive = zipfile.ZipFile(stream)
        except (*DAMAGE, NotImplementedError):
            stream.seek(0)
            yield Part(trail, stream)
            return
        self._count(members=len(archive.infolist()))
        for member in archive.infolist():
            inner = (*trail, member.filename)
            try:
                content = archive.open(member)
            except (*DAMAGE, RuntimeError):
                yield Part(inner, io.BytesIO(), "is encrypted, damaged or compressed in an unusual way")
                continue
            with content:
                yield from self._inner(content, inner, depth)


def parts(path: Path) -> Iterator[Part]:
    """Gives each plain file in this one, or else the file itself. Reading may raise `TooLarge`."""
    walk = _Walk(MAX_BYTES + MAX_GROWTH * path.stat().st_size, MAX_MEMBERS)
    with files.open_bytes(path) as stream:
        head = stream.read(_HEAD)
        stream.seek(0)
        yield from walk.parts(stream, head, (), 0)
