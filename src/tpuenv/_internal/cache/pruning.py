"""Lists what the cache holds, and removes some of it when the user asks or the cache is over its limit."""

import os
import re
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.cache import inventory
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.utils import ui
from tpuenv.errors import InputError

AREAS = {
    "files": "downloads",
    "blobs": "layers",
    "layers": "which inputs gave which layer",
    "bytecode": "each package's bytecode",
    "trees": "unpacked layers, packages and interpreters",
    "stamps": "when each of those was last checked",
    "twins": "which tree last held each package",
    "verdicts": "which of your files hold secrets",
    "projects": "which files gave which wheel of your own",
    "runs": "what `run` last found unchanged",
    "compiled": "the programs that rehearsals compiled",
    "trials": "the results of unfinished bisections",
    "refusals": "which libtpus the index refused, for --offline",
    "indexes": "conda-forge's and Debian's indexes",
    "resolvers": "uv's and pip's own caches",
    "tmp": "work in progress, or left by a killed command",
    "locks": "lock files",
}
# Only names like these are removed, since TPUENV_CACHE may name a folder with a user's own `files` or `tmp`.
_OURS = re.compile(r"(\w+-)?[0-9a-f]{64}(\.\w+)?|\.[0-9a-f]{16}\.partial|tpuenv-\w+")
_RESOLVERS = ("uv", "pip", "pip-tools")
LIMIT_VARIABLE = "TPUENV_CACHE_LIMIT"
DEFAULT_LIMIT = 30 * 10**9
"""This is twice what building and certifying the largest shipped target takes."""
# A command with nothing to do also writes to `layers`, `locks` and `tmp`, so those are no sign of growth.
_GROWING = ("files", "blobs", "bytecode", "trees", "compiled", "indexes")


@dataclass(frozen=True)
class Item:
    area: str
    path: Path
    size: int
    used: float

    @property
    def leftover(self) -> bool:
        return self.area in ("tmp", "locks") or self.path.suffix == ".partial"


def _folder_size(path: Path, counted: set[int]) -> int:
    if (listed := inventory.size(path, counted)) is not None:
        return listed
    return sum(os.lstat(f"{top}/{name}").st_size for top, _, names in os.walk(path) for name in names)


def items(cache: Cache) -> Iterator[Item]:
    """Lists the entries. A shared file counts for its most recently used tree, which is the last to go."""
    counted: set[int] = set()
    for area in AREAS:
        for path, status in sorted(_entries(cache, area), key=lambda entry: -entry[1].st_mtime):
            with suppress(FileNotFoundError):
                size = _folder_size(path, counted) if stat.S_ISDIR(status.st_mode) else status.st_size
                yield Item(area, path, size, status.st_mtime)


def _entries(cache: Cache, area: str) -> Iterator[tuple[Path, os.stat_result]]:
    for path in (cache.root / area).glob("*"):
        if _OURS.fullmatch(path.name) or (area == "resolvers" and path.name in _RESOLVERS):
            # A running build may have just renamed it.
            with suppress(FileNotFoundError):
                yield path, path.lstat()


def prune(
    cache: Cache, unused_days: float, max_size: float | None = None, areas: Collection[str] = ()
) -> list[Item]:
    """Removes leftovers, what is old, and then the least recently used until the rest fits.

    `areas` are emptied. It waits for every command that uses the cache, and new ones wait for it.
    """
    with cache.in_use(exclusive=True):
        oldest = time.time() - unused_days * 86400
        space_left = float("inf") if max_size is None else max_size
        removed = []
        for item in sorted(items(cache), key=lambda item: -item.used):
            unwanted = item.leftover or item.area in areas
            if not unwanted:
                space_left -= item.size
            if unwanted or item.used <= oldest or space_left < 0:
                removed.append(item)
        # Items are moved away first, so that an interruption leaves no half-deleted tree under its name.
        with cache.scratch() as trash:
            for number, item in enumerate(removed):
                item.path.rename(trash / str(number))
                cache.public_mark(item.path.name).unlink(missing_ok=True)
    return removed


def configured_limit() -> int | None:
    """Gives the limit in bytes, or None if the user has turned it off."""
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    if not text:
        return DEFAULT_LIMIT
    if text.lower() == "off":
        return None
    size = ui.read_size(text)
    if size is None:
        raise InputError(
            f"{LIMIT_VARIABLE} can't be {ui.brief(text)!r}.", "Set it to a size like 50GB, or to off."
        )
    return size


def keep_to_limit(cache: Cache) -> None:
    """Brings the cache back under its limit, if it has grown during this command."""
    limit = configured_limit()
    if limit is None or not _has_grown(cache):
        return
    size = sum(item.size for item in items(cache))
    if size <= limit:
        return
    setting = f"its limit is {ui.size(limit)} ({LIMIT_VARIABLE})"
    with cache.alone() as is_alone:
        if not is_alone:
            ui.say(f"The cache holds {ui.size(size)} and {setting}, but another command is using it")
            return
        # Another command may have changed the cache between the first listing and the lock.
        found = list(items(cache))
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
