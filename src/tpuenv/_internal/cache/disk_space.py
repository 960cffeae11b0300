"""Checking for disk space before a long job, and freeing some in the cache."""

import os
import shutil
from pathlib import Path

from tpuenv._internal.cache import pruning
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.model.manifest import Conda, Pin, Wheel
from tpuenv._internal.utils import ui
from tpuenv.errors import OutsideError


def existing(path: Path) -> Path:
    """Gives the nearest folder that is there already, whose disk `path` will be on."""
    return next(folder for folder in (path, *path.absolute().parents) if os.path.isdir(folder))


def is_on_caches_disk(path: Path, cache: Cache) -> bool:
    return existing(path).stat().st_dev == existing(cache.root).stat().st_dev


def least_size(pin: Pin) -> int:
    """Gives the space that a pin's files are sure to take, in a layer or unpacked.

    A package is compressed already, so it doesn't shrink. A user's file or a wheel that we built may shrink
    to nothing, and so may a package of which only a part is taken.
    """
    if isinstance(pin, Wheel):
        return 0 if pin.source or pin.member else pin.size
    return pin.size if isinstance(pin, Conda) else 0


def require(cache: Cache, job: str, least: int, likely: int = 0, folder: Path | None = None) -> None:
    """Fails unless `least` bytes can be written to `folder`, which is by default the cache's.

    Only `least` can refuse a job, so it must not be a guess. The guess is `likely`, and the cache gives up
    entries until that much is free.
    """
    folder = folder or cache.root
    disk = shutil.disk_usage(existing(folder))
    wanted = max(least, likely)
    # Some network and FUSE file systems report no size at all.
    if disk.free >= wanted or not disk.total:
        return
    lacking = least - disk.free
    hint = f"Free {ui.size(lacking)} or more there, or write to another disk."
    if is_on_caches_disk(folder, cache):
        hint = f"Free {ui.size(lacking)} or more there, or move the cache with TPUENV_CACHE."
        if pruning.configured_limit() is not None:
            with cache.alone() as is_alone:
                if not is_alone:
                    hint = f"Another tpuenv command is using the cache, so nothing was removed. {hint}"
                elif _free(cache, lacking, wanted - disk.free):
                    return
    if lacking > 0:
        raise OutsideError(
            f"{job} needs at least {ui.size(least)}, and the disk of {folder} has {ui.size(disk.free)} free.",
            hint,
        )


def _free(cache: Cache, lacking: int, wanted: int) -> bool:
    """Frees up to `wanted` bytes, and says so. If it can't free even `lacking`, it removes nothing."""
    spare = pruning.removable(cache, pruning.items(cache))
    if sum(item.size for item in spare) < lacking:
        return False
    if freed := pruning.free(cache, spare, wanted):
        ui.say(f"The disk is nearly full; removed {ui.size(freed)} of the least recently used from the cache")
    return True
