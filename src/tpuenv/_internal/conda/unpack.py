"""A conda package as the entries that installing it makes."""

import os
import re
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
import zstandard

from tpuenv._internal.archive.entries import Entry, file, from_tar, unpacked, unpacking
from tpuenv._internal.model.manifest import PREFIX, Conda
from tpuenv.errors import InputError


class _Path(msgspec.Struct):
    path: str = msgspec.field(name="_path")
    prefix_placeholder: str | None = None
    file_mode: str | None = None


class _Paths(msgspec.Struct):
    paths: list[_Path]


@contextmanager
def _part(path: Path, pin: Conda, part: str) -> Iterator[tarfile.TarFile]:
    """Opens the `info` or the `pkg` tar. The older format has both in one."""
    if pin.filename.endswith(".tar.bz2"):
        with unpacking(), tarfile.open(path, "r:bz2") as archive:
            yield archive
        return
    with unpacking(), zipfile.ZipFile(path) as outer:
        name = next((name for name in outer.namelist() if name.startswith(f"{part}-")), part)
        stream = zstandard.ZstdDecompressor().stream_reader(outer.open(name), read_across_frames=True)
        with tarfile.TarFile(fileobj=stream) as archive:
            yield archive


def conda_placeholders(path: Path, pin: Conda) -> dict[str, tuple[str, str]]:
    """Gives, for each file that names the folder it was built in, that text and "binary" or "text"."""
    with _part(path, pin, "info") as archive:
        listing = next(
            (entry.read() for entry in from_tar(archive) if entry.path == "/info/paths.json"), None
        )
    try:
        rows = msgspec.json.decode(listing, type=_Paths).paths if listing else []
    except (msgspec.DecodeError, RecursionError) as error:
        raise zipfile.BadZipFile(f"its info/paths.json is damaged ({error})") from None
    return {
        row.path: (row.prefix_placeholder, row.file_mode or "text") for row in rows if row.prefix_placeholder
    }


def conda_entries(path: Path, pin: Conda, prefix: str = PREFIX, *, movable: bool = False) -> Iterator[Entry]:
    """Gives the installed package's entries. `movable` leaves the placeholders for the caller to replace."""
    marked = {} if movable else conda_placeholders(path, pin)
    with _part(path, pin, "pkg") as archive:
        for entry in from_tar(archive, prefix):
            # Bytecode is made again, reproducibly. With direct_url.json, `pip freeze` would name the
            # folder in which conda-forge built the package instead of its version.
            unwanted = "/__pycache__" in entry.path or entry.path.endswith(".dist-info/direct_url.json")
            if unwanted or entry.path.startswith(f"{prefix}/info/") or entry.kind == "dir":
                continue
            if entry.kind != "symlink":
                entry = replace(entry, uid=0, gid=0, mode=0o755 if entry.mode & 0o111 else 0o644)
            if entry.kind == "file":
                entry = replace(entry, content=unpacked(entry.chunks()))
            name = entry.path.removeprefix(f"{prefix}/")
            if entry.kind == "file" and name in marked:
                placeholder, mode = marked[name]
                old, new = placeholder.encode(), os.fsencode(prefix)
                if mode == "binary":
                    entry = replace(entry, content=relocate(entry.chunks(), old, new))
                else:
                    entry = file(entry.path, entry.read().replace(old, new), entry.mode)
            yield entry


def relocate(chunks: Iterable[bytes], old: bytes, new: bytes) -> Iterator[bytes]:
    """Replaces a path inside C strings, and pads each with NULs so that nothing after it moves."""
    if len(new) > len(old):
        raise InputError(f"{os.fsdecode(new)} is longer than {len(old)} characters.", "Use a shorter folder.")
    string = re.compile(re.escape(old) + b"[^\0]*")

    def moved(data: bytes) -> bytes:
        return string.sub(lambda found: found[0].replace(old, new).ljust(len(found[0]), b"\0"), data)

    pending: list[bytes] = []
    for chunk in chunks:
        if end := chunk.rfind(b"\0") + 1:
            yield moved(b"".join([*pending, chunk[:end]]))
            pending.clear()
        pending.append(chunk[end:])
    yield moved(b"".join(pending))
