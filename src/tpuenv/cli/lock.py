"""`tpuenv lock`."""

import sys
from typing import TYPE_CHECKING, Any

from tpuenv import api
from tpuenv._internal.utils import ui
from tpuenv.cli.common import (
    MAIN_PACKAGES,
    Arguments,
    Result,
    add_find_links,
    add_overwrite,
    command,
    date,
    plain_data,
)

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands

MAX_CHANGES = 12


def register(commands: "Commands") -> None:
    parser = command(
        commands,
        "lock",
        run,
        "resolve a target, and pin every file of its image",
        "tpuenv lock tpu-vm-v4 --upgrade-package flax",
        "tpuenv lock my-model --upgrade --as-of 2026-12-01 --certify",
        "tpuenv lock --check",
        "tpuenv lock kaggle-2024-03 --fetch-runtimes --find-links ~/Downloads",
    )
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help="default: every target in ./images")
    add("--check", action="store_true", help="change nothing, and fail if a lock is stale; needs no network")
    add("--as-of", type=date, metavar="DATE", help="choose nothing that was uploaded after this day")
    add("--upgrade-package", "-P", action="append", default=[], metavar="P", help="let this pin move")
    add("--upgrade", action="store_true", help="let every pin move")
    add(
        "--certify",
        action="store_true",
        help="write only what certifies, holding back the pins that break it",
    )
    add("--upgrade-os", action="store_true", help="move the shared Debian pins to today's")
    add("--resolver", choices=("uv", "pip-tools"), default="uv", help="default: uv, the faster")
    add("--force", action="store_true", help="write a lock that the compatibility rules refuse")
    add("--fetch-runtimes", action="store_true", help="pin each libtpu that has no hash yet")
    add_overwrite(parser)
    add_find_links(parser)


def run(arguments: Arguments) -> Result:
    result = api.lock(
        arguments.targets,
        check=arguments.check,
        as_of=arguments.as_of,
        upgrade=arguments.upgrade,
        upgrade_packages=arguments.upgrade_package,
        upgrade_os=arguments.upgrade_os,
        certify=arguments.certify,
        resolver=arguments.resolver,
        force=arguments.force,
        fetch_runtimes=arguments.fetch_runtimes,
        overwrite=arguments.overwrite,
        find_links=arguments.find_links,
        log=sys.stderr,
    )
    rows, lines = [], []
    for lock in result.targets:
        if arguments.check:
            rows.append({"name": lock.name, "current": not lock.problems, "problems": lock.problems})
            state = f"stale: {'; '.join(lock.problems)}" if lock.problems else "current"
            lines.append(f"{lock.name}: {state}")
        else:
            rows.append(_data(lock))
            lines += _summary(lock)
    return Result({"targets": rows}, "\n".join(lines), result.error)


def _data(lock: "api.TargetLock") -> dict[str, Any]:
    return {
        "name": lock.name,
        "path": str(lock.path),
        "lock": lock.digest,
        "changed": lock.changed,
        "as_of": str(lock.as_of),
        "versions": lock.versions,
        "runtimes": plain_data(lock.runtimes),
        "forced": lock.forced,
        "changes": plain_data(lock.changes),
        "held_back": plain_data(lock.held_back),
        "left_out": plain_data(lock.left_out),
    }


def _summary(lock: "api.TargetLock") -> list[str]:
    contents = [f"{name} {lock.versions[name]}" for name in MAIN_PACKAGES if name in lock.versions]
    contents.append(f"{ui.count(len(lock.versions), 'package')} in all")
    state = f"written to {lock.path}" if lock.changed else "unchanged"
    lines = [f"{lock.name}: {', '.join(contents)}; {state}"]
    for runtime in lock.runtimes:
        unpinned = "" if runtime.sha256 else " (unpinned: see --fetch-runtimes)"
        lines.append(f"  {runtime.framework} loads {runtime.name} {runtime.version}{unpinned}")
    if not lock.is_new:
        for move in lock.changes[:MAX_CHANGES]:
            lines.append(f"  {move.name}: {move.before or 'new'} -> {move.after or 'removed'}")
        if len(lock.changes) > MAX_CHANGES:
            lines.append(f"  and {len(lock.changes) - MAX_CHANGES} more")
    for held in lock.held_back:
        lines.append(f"  held back {held.name} at {held.version or 'none'}, not {held.newest}: {held.why}")
    return lines
