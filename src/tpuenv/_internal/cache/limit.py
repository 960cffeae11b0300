"""The cache's size limit, and what may be removed without the user asking."""

import os
from collections.abc import Iterable

from tpuenv._internal.cache import pruning
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.cache.pruning import Item
from tpuenv._internal.utils import ui
from tpuenv.errors import InputError

VARIABLE = "TPUENV_CACHE_LIMIT"
DEFAULT = 30 * 10**9
"""This is twice what building and certifying the largest shipped target takes."""
# A command with nothing to do also writes to `layers`, `locks` and `tmp`, so those are no sign of growth.
_GROWING = ("files", "blobs", "bytecode", "trees", "compiled", "indexes")


def configured() -> int | None:
    """Gives the limit in bytes, or None if the user has turned it off."""
    text = os.environ.get(VARIABLE, "").strip()
    if not text:
        return DEFAULT
    if text.lower() == "off":
        return None
    size = ui.read_size(text)
    if size is None:
        raise InputError(f"{VARIABLE} can't be {ui.brief(text)!r}.", "Set it to a size like 50GB, or to off.")
    return size


def keep(cache: Cache) -> None:
    """Brings the cache back under its limit, if it has grown during this command."""
    limit = configured()
    if limit is None or not _has_grown(cache):
        return
    size = sum(item.size for item in pruning.items(cache))
    if size <= limit:
        return
    setting = f"its limit is {ui.size(limit)} ({VARIABLE})"
    with cache.alone() as is_alone:
        if not is_alone:
            ui.say(f"The cache holds {ui.size(size)} and {setting}, but another command is using it")
            return
        # Another command may have changed the cache between the first listing and the lock.
        found = list(pruning.items(cache))
        size = sum(item.size for item in found)
        freed = free(cache, removable(cache, found), size - limit)
    line = f"The cache holds {ui.size(size - freed)} and {setting}"
    if freed:
        line += f"; removed {ui.size(freed)} of the least recently used"
    if size - freed > limit:
        line += "; what is left was just used, or can't be made again"
    ui.say(line)


def _has_grown(cache: Cache) -> bool:
    """Says whether entries were added. A new one changes its folder's time, so nothing is listed."""
    # The resolvers write deep inside their own folders, so any use of them counts as growth.
    if any(path.parent.name == "resolvers" for path in cache.used):
        return True
    areas = [cache.root / area for area in _GROWING]
    return any(area.exists() and area.stat().st_mtime >= cache.opened for area in areas)


def removable(cache: Cache, found: Iterable[Item]) -> list[Item]:
    """Lists what may go, in the order in which it should: leftovers, and then the least recently used."""
    spare = [item for item in found if not _is_in_use(cache, item) and _can_be_made_again(cache, item)]
    return sorted(spare, key=lambda item: (not item.leftover, item.used))


def _is_in_use(cache: Cache, item: Item) -> bool:
    # A rehearsal is given the whole of `compiled`, and we can't see which programs it reads there.
    path = item.path.parent if item.area == "compiled" else item.path
    return item.area == "locks" or path in cache.used or item.used >= cache.opened


def _can_be_made_again(cache: Cache, item: Item) -> bool:
    if item.area == "files" and not item.leftover:
        # Any other file may be the last copy of a built wheel, or of a file that the user has since edited.
        return not cache.is_offline and cache.public_mark(item.path.name).exists()
    return item.area != "trials"


def free(cache: Cache, spare: Iterable[Item], wanted: float) -> int:
    """Removes items until `wanted` bytes are gone, and gives how many went. The caller is `cache.alone()`."""
    freed = 0
    for item in spare:
        if freed >= wanted:
            break
        cache.remove(item.path)
        cache.public_mark(item.path.name).unlink(missing_ok=True)
        freed += item.size
    return freed
