"""What packages are made of. A source yields entries; a layer or a folder takes them."""

import csv
import errno
import lzma
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from zlib_ng import zlib_ng

from tpuenv._internal.utils import files
from tpuenv.errors import FaultError

MTIME = 1_577_836_800
"""Every file's time: 2020-01-01. Zero would upset zip, which starts in 1980."""
MAX_DEPTH = 256
MAX_SPARSE = 1 << 30
"""A sparse file of any size takes one header in a tar, and all of that size once it is unpacked."""
_MAX_OWNER = 1 << 56
# A path is unsafe if it is relative, has an empty, `.` or `..` part, or has one of the names that mark a
# deletion in a layer.
_UNSAFE = re.compile(r"\A(?!/)|/\.{0,2}(?:/|\Z)|/\.wh\.|\0")
# The standard library's readers raise these for an archive that is damaged, encrypted or of a new kind.
_UNSOUND = (
    ValueError,
    OverflowError,
    RuntimeError,
    EOFError,
    csv.Error,
    lzma.LZMAError,
    struct.error,
    zlib.error,
)


@contextmanager
def unpacking() -> Iterator[None]:
    """Turns the many exceptions that reading a damaged archive can raise into one, `BadZipFile`."""
    try:
        yield
    except _UNSOUND as error:
        raise zipfile.BadZipFile(str(error) or "it is cut short") from None
    except OSError as error:
        # An offset before the file's start gives EINVAL. Any other number is the disk's fault.
        if error.errno not in (None, errno.EINVAL):
            raise
        raise zipfile.BadZipFile(str(error)) from None


def unpacked(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Does the same for an entry's content, which is read outside the generator that yielded the entry."""
    with unpacking():
        yield from chunks


@dataclass(frozen=True, slots=True)
class Deflated:
    """A zip entry's compressed stream, which a gzip layer can take as it is."""

    stream: Iterable[bytes]
    crc: int
    size: int | None = None
    """The size that the zip declares. A stream that gives more is refused at once."""

    def inflate(self, sink: "list[bytes] | None" = None) -> Iterator[bytes]:
        """Gives the content in bounded chunks, and appends the compressed bytes to `sink` as it goes."""
        inflater, crc, size = zlib_ng.decompressobj(-15), 0, 0
        for raw in self.stream:
            pending = raw
            while not inflater.eof:
                chunk = inflater.decompress(pending, files.CHUNK)
                pending = inflater.unconsumed_tail
                crc = zlib_ng.crc32(chunk, crc)
                size += len(chunk)
                if self.size is not None and size > self.size:
                    raise zipfile.BadZipFile("an entry is larger than it declares")
                yield chunk
                if not pending and len(chunk) < files.CHUNK:
                    break
            if sink is not None:
                sink.append(raw[: len(raw) - len(inflater.unused_data)])
            if inflater.eof:
                break
        if not inflater.eof or crc != self.crc:
            raise zipfile.BadZipFile("an entry has the wrong CRC")
        if self.size not in (None, size):
            raise zipfile.BadZipFile("an entry is smaller than it declares")


@dataclass(frozen=True, slots=True)
class Entry:
    """One path in an image. `content` may be read once, and only before the source's next entry."""

    path: str
    """An absolute path in the image."""
    kind: Literal["file", "dir", "symlink", "hardlink"] = "file"
    mode: int = 0o644
    size: int = 0
    content: Iterable[bytes] | Deflated = ()
    link: str = ""
    """A symlink's text, or a hard link's absolute source."""
    uid: int = 0
    gid: int = 0

    def __post_init__(self) -> None:
        if _UNSAFE.search(self.path):
            fault = f"holds the unsafe path {self.path!r}"
        elif self.path.count("/") > MAX_DEPTH:
            fault = f"holds a path that is over {MAX_DEPTH} folders deep: {self.path[:100]!r}"
        elif "\0" in self.link or (self.kind == "symlink" and not self.link):
            fault = f"holds the broken link {self.path!r}"
        elif self.kind == "hardlink" and _UNSAFE.search(self.link):
            fault = f"links to the unsafe path {self.link!r}"
        else:
            return
        raise FaultError(f"A package {fault}.", "Remove it from the target.")

    def chunks(self) -> Iterable[bytes]:
        return self.content.inflate() if isinstance(self.content, Deflated) else self.content

    def read(self) -> bytes:
        return b"".join(self.chunks())


def file(path: str, data: bytes | str, mode: int = 0o644) -> Entry:
    raw = data.encode() if isinstance(data, str) else data
    return Entry(path, "file", mode, len(raw), (raw,))


def directory(path: str, mode: int = 0o755) -> Entry:
    return Entry(path, "dir", mode)


def symlink(path: str, link: str) -> Entry:
    return Entry(path, "symlink", 0o777, link=link)


def _check(member: tarfile.TarInfo) -> None:
    # After a negative size, older releases of tarfile read the same header again for ever.
    if member.size < 0 or max(abs(member.uid), abs(member.gid)) >= _MAX_OWNER:
        raise tarfile.ReadError(f"{member.name!r} has an impossible size or owner")
    if member.issparse() and member.size > MAX_SPARSE:
        raise tarfile.ReadError(f"{member.name!r} is a sparse file of over {MAX_SPARSE >> 30} GB")


def from_tar(archive: tarfile.TarFile, root: str = "") -> Iterator[Entry]:
    """Gives a tar stream's members, below `root`. Devices and pipes are left out."""

    def place(name: str) -> str:
        return f"{root}/{name.removeprefix('./').strip('/')}"

    for member in archive:
        _check(member)
        if member.name.strip("/") in (".", ""):
            continue
        path, mode, uid, gid = place(member.name), member.mode & 0o7777, member.uid, member.gid
        if member.isdir():
            yield Entry(path, "dir", mode, uid=uid, gid=gid)
        elif member.issym():
            yield symlink(path, member.linkname)
        elif member.islnk():
            yield Entry(path, "hardlink", mode, link=place(member.linkname), uid=uid, gid=gid)
        elif member.isfile() and (stream := archive.extractfile(member)):
            yield Entry(path, "file", mode, member.size, files.chunks(stream), uid=uid, gid=gid)
