"""`tpuenv cache`."""

import argparse
import sys
from typing import TYPE_CHECKING

from tpuenv import api
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, command, table
from tpuenv.errors import InputError

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands

DEFAULT_DAYS = 30


def _size(text: str) -> int:
    if (size := ui.read_size(text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size like 20GB")
    return size


def _days(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of days")
    return int(text)


def register(commands: "Commands") -> None:
    parser = command(
        commands,
        "cache",
        run,
        "show or prune the cache",
        "tpuenv cache",
        "tpuenv cache prune --max-size 20GB",
    )
    add = parser.add_argument
    add("action", nargs="?", choices=("show", "prune"), default="show")
    add(
        "--older-than",
        type=_days,
        metavar="DAYS",
        help=f"prune what is unused this long; default: {DEFAULT_DAYS}",
    )
    add(
        "--max-size",
        type=_size,
        metavar="SIZE",
        help="then prune the least recently used until the rest fits",
    )
    add("--area", action="append", default=[], metavar="AREA", help="also empty this one; repeatable")
    add("--all", action="store_true", help="prune everything; certificates are not in the cache")


def run(arguments: Arguments) -> Result:
    if arguments.action == "prune":
        days = DEFAULT_DAYS if arguments.older_than is None else arguments.older_than
        found = api.prune(
            older_than=0 if arguments.all else days,
            max_size=arguments.max_size,
            areas=arguments.area,
            log=sys.stderr,
        )
        summary = f"{ui.size(found.size)} in {found.path}; freed {ui.size(found.freed)}"
    elif (
        arguments.all or arguments.area or arguments.older_than is not None or arguments.max_size is not None
    ):
        raise InputError("Those options are for pruning.", "Run `tpuenv cache prune` with them.")
    else:
        found = api.cache(log=sys.stderr)
        summary = f"{ui.size(found.size)} in {found.path}"
        summary += "; it has no limit" if found.limit is None else f"; its limit is {ui.size(found.limit)}"
    rows = [(area.name, ui.size(area.size), area.items, area.holds) for area in found.areas if area.size]
    text = summary
    if rows:
        text = table([("AREA", "SIZE", "ITEMS", "HOLDS"), *rows]) + f"\n\n{summary}"
    areas = [{"name": area.name, "size": area.size, "items": area.items} for area in found.areas]
    sizes = {"size": found.size, "limit": found.limit, "freed": found.freed}
    return Result({"path": str(found.path), **sizes, "areas": areas}, text)
