"""The destination that writes entries as a `tar+gzip` or a `tar+zstd` layer.

A gzip file may be many members in a row. A wheel's entries are already deflate streams with a CRC, so
each becomes a member as it is, and only the tar headers between them are compressed here. A zstd
layer is many frames in a row, and all of it is compressed here.
"""

import hashlib
import posixpath
import struct
import tarfile
from collections.abc import Iterable
from typing import IO

import zstandard
from zlib_ng import zlib_ng

from tpuenv._internal.archive import folder
from tpuenv._internal.archive.entries import MTIME, Deflated, Entry, directory
from tpuenv._internal.model.manifest import Compression
from tpuenv._internal.utils import parallel
from tpuenv.errors import FaultError

LEVEL = 2
"""Level 2 takes two thirds of level 4's time. An image grows by only 3%, since most of it is copied."""
ZSTD_LEVEL = 3
FINGERPRINT = 2
"""The size in bytes of each entry's fingerprint, by which a rebuild finds the first file that differs."""
_BLOCK = 512
_MEMBER = 4 << 20
# No time, no name and "unknown" for the system, so that the bytes say nothing of the machine.
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_TYPES = {
    "file": tarfile.REGTYPE,
    "dir": tarfile.DIRTYPE,
    "symlink": tarfile.SYMTYPE,
    "hardlink": tarfile.LNKTYPE,
}


def header(entry: Entry) -> bytes:
    info = tarfile.TarInfo(entry.path[1:])
    info.type, info.mode, info.size, info.mtime = _TYPES[entry.kind], entry.mode, entry.size, MTIME
    info.uid, info.gid = entry.uid, entry.gid
    info.linkname = entry.link[1:] if entry.kind == "hardlink" else entry.link
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8")


class LayerWriter:
    """Each path is written once, as the OCI format demands: the first entry for it wins."""

    def __init__(
        self, stream: IO[bytes], compression: Compression = "gzip", unpacked: folder.Writer | None = None
    ) -> None:
        """`unpacked` is given every entry too, which saves decompressing the layer later."""
        self._stream, self._unpacked = stream, unpacked
        self._zstd = zstandard.ZstdCompressor(ZSTD_LEVEL) if compression == "zstd" else None
        self._blob, self._tar = hashlib.sha256(), hashlib.sha256()
        self._seen = {"/"}
        self._plain = bytearray()
        self.fingerprints = bytearray()
        self.size = 0
        self.unpacked_size = 0

    def add_all(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        if entry.path in self._seen:
            return
        if (parent := posixpath.dirname(entry.path)) not in self._seen:
            self.add(directory(parent))
        self._seen.add(entry.path)
        head = header(entry)
        self._compress(head)
        before = self.unpacked_size
        if isinstance(entry.content, Deflated) and not self._zstd:
            self._copy(entry, entry.content)
            crc = entry.content.crc
        else:
            crc = 0
            for chunk in self._passing(entry, entry.chunks()):
                self._compress(chunk)
                crc = zlib_ng.crc32(chunk, crc)
        self.fingerprints += zlib_ng.crc32(head, crc).to_bytes(4, "little")[:FINGERPRINT]
        if self.unpacked_size - before != entry.size:
            raise FaultError(f"{entry.path} doesn't have the size that its package declares.")
        self._compress(bytes(-entry.size % _BLOCK))

    def finish(self) -> tuple[str, str]:
        """Ends the layer, and gives its digest and the digest of its tar."""
        self._compress(bytes(2 * _BLOCK))
        self._flush()
        return f"sha256:{self._blob.hexdigest()}", f"sha256:{self._tar.hexdigest()}"

    def _compress(self, data: bytes) -> None:
        # Members are cut at fixed offsets and compressed in one call, so how a source happens to
        # chunk its content can't reach the bytes.
        self._count(data)
        self._plain += data
        while len(self._plain) >= _MEMBER:
            self._member(self._plain[:_MEMBER])
            del self._plain[:_MEMBER]

    def _flush(self) -> None:
        if self._plain:
            self._member(self._plain)
            self._plain = bytearray()

    def _member(self, data: bytearray) -> None:
        if self._zstd:
            self._write(self._zstd.compress(data))
            return
        # A header's worth needs no large window, and setting one up is most of its cost.
        window, memory = (-10, 1) if len(data) <= 4 * _BLOCK else (-15, 8)
        deflater = zlib_ng.compressobj(LEVEL, zlib_ng.DEFLATED, window, memory)
        body = deflater.compress(data) + deflater.flush()
        self._write(_GZIP_HEADER + body + _trailer(zlib_ng.crc32(data), len(data)))

    def _copy(self, entry: Entry, content: Deflated) -> None:
        self._flush()
        self._write(_GZIP_HEADER)
        raw: list[bytes] = []
        for chunk in self._passing(entry, content.inflate(raw)):
            self._count(chunk)
            if raw:
                self._write(raw.pop())
        self._write(b"".join(raw) + _trailer(content.crc, entry.size))

    def _passing(self, entry: Entry, chunks: Iterable[bytes]) -> Iterable[bytes]:
        return self._unpacked.passing(entry, chunks) if self._unpacked else chunks

    def _count(self, data: bytes) -> None:
        parallel.checkpoint()
        self._tar.update(data)
        self.unpacked_size += len(data)

    def _write(self, data: bytes) -> None:
        self._blob.update(data)
        self._stream.write(data)
        self.size += len(data)


def _trailer(crc: int, size: int) -> bytes:
    return struct.pack("<II", crc, size & 0xFFFFFFFF)
