"""What the cache holds, and removing what is no longer wanted."""

import os
import re
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.cache import inventory
from tpuenv._internal.cache.directory import Cache

AREAS = {
    "files": "downloads",
    "blobs": "layers",
    "layers": "which inputs gave which layer",
    "bytecode": "each package's bytecode",
    "trees": "unpacked layers, packages and interpreters",
    "twins": "which tree last held each package",
    "verdicts": "which of your files hold secrets",
    "projects": "which files gave which wheel of your own",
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
