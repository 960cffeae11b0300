"""The files that each pin puts into an image or a prefix."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import zstandard
from zlib_ng import zlib_ng

from tpuenv._internal.archive.entries import Entry
from tpuenv._internal.conda.unpack import conda_entries
from tpuenv._internal.model.manifest import Conda, File, Pin, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files
from tpuenv._internal.wheel.unpack import wheel_entries
from tpuenv.errors import FaultError

DAMAGE: tuple[type[Exception], ...] = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    cast(type[Exception], zlib_ng.error),
    zstandard.ZstdError,
    EOFError,
    KeyError,
    UnicodeError,
)
"""The libraries raise these for a package that has the pinned hash and still can't be unpacked."""


@contextmanager
def reporting_damage(pins: Sequence[Pin]) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        names = " or ".join(pin.filename for pin in pins)
        raise FaultError(f"{names} can't be unpacked: {error}.", "Pin another release.") from None


def file_entries(pins: Sequence[File], store: Store) -> Iterator[Entry]:
    for pin in pins:
        mode = 0o755 if pin.executable else 0o644
        yield Entry(pin.destination, "file", mode, pin.size, files.file_chunks(store.fetch(pin)))


def package_entries(pin: Pin, store: Store, *, movable: bool = False) -> Iterator[Entry]:
    """Gives a package's files. If they are `movable`, the caller writes their final prefix into them."""
    path = store.fetch(pin)
    with reporting_damage([pin]):
        if isinstance(pin, Conda):
            yield from conda_entries(path, pin, movable=movable)
        elif isinstance(pin, Wheel):
            yield from wheel_entries(path, pin, movable=movable)


def summary(entries: Iterable[Entry]) -> list[tuple[str, int, str, bytes]]:
    """Gives all that small entries hold, for a cache key."""
    return [(entry.path, entry.mode, entry.link, entry.read()) for entry in entries]
