"""`tpuenv lock`."""

from typing import Any

from tpuenv import api
from tpuenv._internal.options.targets import LockOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import MAIN_PACKAGES, Arguments, Result, keywords, pick

OPTIONS = LockOptions
EXAMPLES = (
    "tpuenv lock tpu-vm-v4 --upgrade-package flax",
    "tpuenv lock my-model --upgrade --as-of 2026-12-01 --certify",
    "tpuenv lock --check",
    "tpuenv lock kaggle-2024-03 --fetch-runtimes --find-links ~/Downloads",
)
MAX_CHANGES = 12


def run(arguments: Arguments) -> Result:
    result = api.lock(**keywords(arguments))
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
    data = pick(lock, "name", "path", "changed", "as_of", "versions", "runtimes", "forced")
    return data | {"lock": lock.digest} | pick(lock, "changes", "held_back", "left_out")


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
