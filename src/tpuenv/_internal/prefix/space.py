"""The room that installing takes: for the downloads, for each package unpacked, and for the prefix."""

import os
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tpuenv._internal.archive import folder
from tpuenv._internal.cache import disk_space
from tpuenv._internal.layers import plan
from tpuenv._internal.model.manifest import Pin, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import record

_LIKELY_GROWTH = 3
"""Packages unpack to between two and four times their size, and a lock has only the packed size."""


def require_to_unpack(pins: Sequence[Pin], prefix: Path, store: Store) -> None:
    """Checks for room to download and unpack these packages. It knows more once they are downloaded."""
    least = likely = 0
    for pin in pins:
        listed = _listed_size(pin, store)
        least += listed or plan.least_size(pin)
        likely += listed or pin.size * _LIKELY_GROWTH
    copies = 1
    # An earlier prefix may hold these very files, so its share waits for `require_to_copy`.
    if not record.read(prefix) and _copies_take_room(prefix, store):
        if disk_space.is_on_caches_disk(prefix, store.cache):
            copies = 2
        else:
            disk_space.require(store.cache, "The prefix", least, folder=prefix)
    downloads = store.download_size(pins)
    disk_space.require(store.cache, "Installing", downloads + least * copies, downloads + likely * copies)


def require_to_copy(paths: Iterable[str], prefix: Path, store: Store) -> None:
    if _copies_take_room(prefix, store):
        disk_space.require(
            store.cache, "The prefix", sum(os.lstat(path).st_size for path in paths), folder=prefix
        )


def _listed_size(pin: Pin, store: Store) -> int:
    """Gives what a cached wheel says that it unpacks to, and 0 for anything else."""
    if isinstance(pin, Wheel) and not pin.member:
        # A damaged wheel is reported by the code that fetches or unpacks it.
        with (
            suppress(OSError, ValueError, NotImplementedError, *plan.DAMAGE),
            zipfile.ZipFile(store.cache.path("files", pin.sha256)) as archive,
        ):
            return sum(member.file_size for member in archive.infolist())
    return 0


def _copies_take_room(prefix: Path, store: Store) -> bool:
    return not folder.can_clone(disk_space.existing(store.cache.root), disk_space.existing(prefix))
