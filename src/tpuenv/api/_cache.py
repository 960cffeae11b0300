"""`cache` and `prune`."""

from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.cache import pruning
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.options.diagnostics import PruneOptions
from tpuenv._internal.options.shared import WithCache
from tpuenv.api._call import Call, Result, takes
from tpuenv.errors import InputError


@dataclass(frozen=True)
class CacheArea:
    """One kind of thing in the cache."""

    name: str
    holds: str
    size: int
    items: int


@dataclass(frozen=True, kw_only=True)
class CacheResult(Result):
    """The result of `cache` and of `prune`. Sizes are in bytes."""

    path: Path
    size: int
    areas: list[CacheArea]
    freed: int = 0
    limit: int | None = None
    """The size that the cache keeps to by itself, unless `TPUENV_CACHE_LIMIT` is `off`."""


@takes(WithCache)
def cache(_: WithCache, call: Call) -> CacheResult:
    """Measures the cache."""
    return _measure(call, pruning.configured_limit(), freed=0)


@takes(PruneOptions)
def prune(options: PruneOptions, call: Call) -> CacheResult:
    """Shrinks the cache, once no other call uses it. Certificates are not in the cache, and stay."""
    emptied, size_limit = list(options.areas), pruning.configured_limit()
    for area in emptied:
        if area not in pruning.AREAS:
            raise InputError(f"The cache has no area {area!r}.", f"It has: {', '.join(pruning.AREAS)}.")
    removed = pruning.prune(Cache(call.cache), options.older_than, options.max_size, emptied)
    return _measure(call, size_limit, freed=sum(item.size for item in removed))


def _measure(call: Call, size_limit: int | None, freed: int) -> CacheResult:
    sizes: dict[str, list[int]] = {area: [] for area in pruning.AREAS}
    for item in pruning.items(Cache(call.cache)):
        sizes[item.area].append(item.size)
    areas = [CacheArea(name, pruning.AREAS[name], sum(found), len(found)) for name, found in sizes.items()]
    size = sum(area.size for area in areas)
    return CacheResult(path=call.cache, size=size, areas=areas, freed=freed, limit=size_limit)
