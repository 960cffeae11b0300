"""Reads a .deb as a stream: its control files at once, its data on demand."""

import lzma
import os
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

from debian.arfile import FILE_HEADER_LENGTH, GLOBAL_HEADER, ArError, ArFile
from debian.deb822 import Deb822

from tpuenv._internal.archive.entries import Entry, from_tar
from tpuenv.errors import FaultError

MAX_READ = 32 << 20
"""The limit on a file that is held in memory. The largest in Debian are lists of symbols, a few MB each."""
_DAMAGE = (ArError, EOFError, OSError, ValueError, lzma.LZMAError, tarfile.TarError, zlib.error)


def _check_sizes(stream: IO[bytes]) -> None:
    """Refuses a member with a negative size, after which `ArFile` would read one header for ever."""
    if stream.read(len(GLOBAL_HEADER)) == GLOBAL_HEADER:
        while len(header := stream.read(FILE_HEADER_LENGTH)) == FILE_HEADER_LENGTH:
            size = int(header[48:58])
            if size < 0:
                raise ArError("a member has a negative size")
            stream.seek(size + size % 2, os.SEEK_CUR)
    stream.seek(0)


class Archive:
    def __init__(self, path: Path, filename: str = "") -> None:
        self.path, self.name = path, filename or path.name
        self.info = {
            entry.path[1:]: self.read(entry) for entry in self._entries("control") if entry.kind == "file"
        }
        """The control files, by name."""
        self.control = Deb822(self.text("control"))
        for field in ("Package", "Version", "Architecture"):
            if not re.fullmatch(r"[\w.+:~-]+", self.control.get(field, "")):
                raise self.fault(f"it has no valid {field} field")
        self.name = self.control["Package"]

    @property
    def key(self) -> str:
        """What dpkg's database calls it."""
        same = self.control.get("Multi-Arch") == "same"
        return f"{self.name}:{self.control['Architecture']}" if same else self.name

    @property
    def conffiles(self) -> list[str]:
        # Other lines are flags, such as remove-on-upgrade, for files that the package doesn't ship.
        return [line.strip() for line in self.text("conffiles").splitlines() if line.startswith("/")]

    @property
    def listed(self) -> list[str]:
        """Its regular files but for the conffiles, known without decompressing the data."""
        return ["/" + line[34:] for line in self.text("md5sums").splitlines()]

    def text(self, name: str) -> str:
        return self.info.get(name, b"").decode(errors="replace")

    def entries(self) -> Iterator[Entry]:
        """Gives the package's data, at its own paths."""
        return self._entries("data")

    def read(self, entry: Entry) -> bytes:
        if entry.size > MAX_READ:
            raise self.fault(f"{entry.path} is too large")
        return entry.read()

    def fault(self, reason: object) -> FaultError:
        return FaultError(
            f"{self.name} is not a sound Debian package: {reason}.",
            "Run `tpuenv lock --upgrade-os`, or remove it from `system-packages`.",
        )

    def _entries(self, part: str) -> Iterator[Entry]:
        with self.path.open("rb") as stream, self._guard():
            _check_sizes(stream)
            members = [item for item in ArFile(fileobj=stream) if item.name.startswith(f"{part}.tar")]
            if not members:
                raise self.fault(f"it has no {part}.tar")
            with tarfile.open(fileobj=cast(IO[bytes], members[0]), encoding="utf-8") as tar:
                for entry in from_tar(tar):
                    yield replace(entry, content=self._guarded(entry.chunks()))

    def _guarded(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Reports damage in an entry's content, which is read outside the generator that yielded it."""
        with self._guard():
            yield from chunks

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.errno:
                raise  # the disk's fault, not the package's
            raise self.fault(str(error).partition("\n")[0].rstrip(":")) from None
