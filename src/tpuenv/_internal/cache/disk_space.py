"""Checking for room on a disk before a long job, and making some in the cache."""

import os
import shutil
from pathlib import Path

from tpuenv._internal.cache import limit, pruning
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.utils import ui
from tpuenv.errors import OutsideError


def existing(path: Path) -> Path:
    """Gives the nearest folder that is there already, whose disk `path` will be on."""
    return next(folder for folder in (path, *path.absolute().parents) if os.path.isdir(folder))


def is_on_caches_disk(path: Path, cache: Cache) -> bool:
    return existing(path).stat().st_dev == existing(cache.root).stat().st_dev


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
        if limit.configured() is not None:
            with cache.alone() as is_alone:
                if not is_alone:
                    hint = f"Another tpuenv command is using the cache, so nothing was removed. {hint}"
                elif _make_room(cache, lacking, wanted - disk.free):
                    return
    if lacking > 0:
        raise OutsideError(
            f"{job} needs at least {ui.size(least)}, and the disk of {folder} has {ui.size(disk.free)} free.",
            hint,
        )


def _make_room(cache: Cache, lacking: int, wanted: int) -> bool:
    """Frees up to `wanted` bytes, and says so. If it can't free even `lacking`, it removes nothing."""
    spare = limit.removable(cache, pruning.items(cache))
    if sum(item.size for item in spare) < lacking:
        return False
    if freed := limit.free(cache, spare, wanted):
        ui.say(f"The disk is nearly full; removed {ui.size(freed)} of the least recently used from the cache")
    return True
