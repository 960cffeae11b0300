"""Runs checks side by side, each as soon as its needs are met and a core is free."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from .check import Check
from .process import RunState

#: The memory that is set aside for each check.
CHECK_BYTES = 3 * 2**30


def run(
    checks: Sequence[Check], jobs: int, state: RunState, work: Callable[[Check], None]
) -> Generator[Check, None, None]:
    """Gives each check as it ends. `checks` lists every check after those that it needs."""
    unfinished, chains = list(checks), _chains(checks)
    running: dict[Future[None], Check] = {}
    with ThreadPoolExecutor(jobs) as pool:
        try:
            while unfinished:
                # The start of the longest chain goes first, or its end would run with the other cores idle.
                for check in sorted(unfinished, key=lambda check: -chains[check.name]):
                    if len(running) < jobs and _may_start(check, unfinished, list(running.values())):
                        running[pool.submit(work, check)] = check
                state.running_checks = len(running)
                for ended in wait(running, return_when=FIRST_COMPLETED).done:
                    ended.result()
                    unfinished.remove(running[ended])
                    yield running.pop(ended)
        finally:
            # After an interruption, the pool would otherwise wait for every probe's deadline.
            state.is_stopping = True


def _chains(checks: Sequence[Check]) -> dict[str, int]:
    """Counts the checks in the longest chain that starts at each."""
    lengths: dict[str, int] = {}
    for check in reversed(checks):
        followers = (lengths[other.name] for other in checks if check.name in other.needs)
        lengths[check.name] = 1 + max(followers, default=0)
    return lengths


def _may_start(check: Check, unfinished: list[Check], running: list[Check]) -> bool:
    if check in running or any(other.name in check.needs for other in unfinished):
        return False
    if running and (check.alone or running[0].alone):
        return False
    ahead = unfinished[: unfinished.index(check)]
    return not (check.shares and any(other.shares == check.shares for other in ahead))


def checks_at_once(root: Path = Path("/")) -> int:
    """Counts the checks that the cores and the memory of this machine, or container, allow at once."""
    groups = root / "sys/fs/cgroup"
    available = re.search(r"MemAvailable: +(\d+) kB", _read(root / "proc/meminfo"))
    limits = [len(os.sched_getaffinity(0)), int(available[1]) * 1024 // CHECK_BYTES if available else 1]
    # The first of each pair of files is cgroup v2's, and the second is v1's. No limit is `max` or -1.
    memory = _read(groups / "memory.max") or _read(groups / "memory/memory.limit_in_bytes")
    cpu = _read(groups / "cpu.max") or " ".join(
        _read(groups / f"cpu/cpu.cfs_{name}_us") for name in ("quota", "period")
    )
    if memory.isdecimal():
        limits.append(int(memory) // CHECK_BYTES)
    if quota := re.fullmatch(r"(\d+) (\d+)", cpu):
        limits.append(int(quota[1]) // int(quota[2]))
    return max(1, min(limits))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
