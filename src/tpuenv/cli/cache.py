"""`tpuenv cache`."""

import sys
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from tpuenv import api
from tpuenv._internal.options.declaring import Option
from tpuenv._internal.options.diagnostics import PruneOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, pick, table
from tpuenv.errors import InputError


@dataclass(frozen=True)
class CacheOptions(PruneOptions):
    """One command stands for both `api.cache` and `api.prune`."""

    action: Annotated[Literal["show", "prune"], Option("what to do")] = "show"
    _: KW_ONLY
    all: Annotated[bool, Option("prune everything; certificates are not in the cache")] = False


OPTIONS = CacheOptions
EXAMPLES = ("tpuenv cache", "tpuenv cache prune --max-size 20GB")


def run(arguments: Arguments) -> Result:
    pruning = pick(arguments, "older_than", "max_size", "areas")
    given = {name: value for name, value in pruning.items() if value not in (None, [])}
    if arguments.all:
        given["older_than"] = 0
    if arguments.action == "prune":
        found = api.prune(**given, log=sys.stderr)
        summary = f"{ui.size(found.size)} in {found.path}; freed {ui.size(found.freed)}"
    elif given:
        raise InputError("Those options are for pruning.", "Run `tpuenv cache prune` with them.")
    else:
        found = api.cache(log=sys.stderr)
        summary = f"{ui.size(found.size)} in {found.path}"
        summary += "; it has no limit" if found.limit is None else f"; its limit is {ui.size(found.limit)}"
    rows = [(area.name, ui.size(area.size), area.items, area.holds) for area in found.areas if area.size]
    text = summary
    if rows:
        text = table([("AREA", "SIZE", "ITEMS", "HOLDS"), *rows]) + f"\n\n{summary}"
    data = pick(found, "path", "size", "limit", "freed")
    data["areas"] = [pick(area, "name", "size", "items") for area in found.areas]
    return Result(data, text)
