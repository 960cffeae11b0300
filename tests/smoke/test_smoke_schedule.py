"""Checks side by side: what may overlap, and what that does to a deadline."""

import os
import sys
import threading
import time
from functools import partial
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from smoke.harness import process, runner
from smoke.harness.check import Check

# This module imports only once its partner's import has started.
MEETS = """import os, time
open({own!r}, "w").close()
while not os.path.exists({other!r}):
    time.sleep(0.01)
"""
# On the TPU, this fails while another process has it, as libtpu does.
TAKES_THE_CHIP = """
import atexit, os, time
if os.environ["JAX_PLATFORMS"].startswith("tpu"):
    os.mkdir({chip!r})
    atexit.register(os.rmdir, {chip!r})
    time.sleep(0.5)
"""


@pytest.mark.parametrize(("jobs", "first"), [("2", "passed"), ("1", "hung")])
def test_two_checks_are_under_way_at_once(image, jobs, first):
    for own, other in ("ab", "ba"):
        source = MEETS.format(own=str(image.folder / own), other=str(image.folder / other))
        image.install(own, {f"{own}.py": source})
    run = image.run("--only=import:*", f"--jobs={jobs}", f"--deadline={1 if first == 'hung' else 30}")
    assert run.statuses["import:a"] == first


def test_never_two_on_the_tpu(image, host):
    host.add_v4()
    image.install_jax(TAKES_THE_CHIP.format(chip=str(image.folder / "chip")))
    image.install_torch_xla(TAKES_THE_CHIP.format(chip=str(image.folder / "chip")))
    run = image.run("--jobs=4", "--only=topology:*")
    assert run.report["mode"] == "hardware"
    assert run.statuses == {"topology:jax": "passed", "topology:torch_xla": "passed"}


@st.composite
def plans(draw):
    checks = []
    for number in range(draw(st.integers(1, 8))):
        needs = tuple(check.name for check in checks if draw(st.integers(0, 3)) == 0)
        shares, alone = draw(st.sampled_from(["", "", "a", "b"])), draw(st.integers(0, 5)) == 0
        checks.append(Check(str(number), needs=needs, shares=shares, alone=alone))
    return checks


@given(plans(), st.integers(1, 4))
def test_every_check_runs_once_and_overlaps_only_where_it_may(checks, jobs):
    events = []

    def work(check):
        events.append(check)
        time.sleep(0.001)
        events.append(check)

    assert sorted(runner.side_by_side(checks, jobs, process.RunState(), work), key=checks.index) == checks
    times = {check: [i for i, event in enumerate(events) if event == check] for check in checks}
    assert all(sum(start <= i <= end for start, end in times.values()) <= jobs for i in range(len(events)))
    for earlier, later in combinations(checks, 2):
        is_after, is_before = times[later][0] > times[earlier][1], times[later][1] < times[earlier][0]
        if earlier.name in later.needs or (earlier.shares and earlier.shares == later.shares):
            assert is_after
        if earlier.alone or later.alone:
            assert is_after or is_before


def test_the_longest_chain_starts_first():
    checks = [Check("short"), Check("long"), Check("its end", needs=("long",))]
    assert next(runner.side_by_side(checks, 1, process.RunState(), lambda check: None)).name == "long"


def test_the_state_counts_the_checks_that_run():
    state, together, sizes = process.RunState(), threading.Barrier(3, timeout=30), []

    def work(check):
        time.sleep(0.2)
        sizes.append(state.running_checks)
        together.wait()

    list(runner.side_by_side([Check("a"), Check("b"), Check("c")], 8, state, work))
    assert sizes == [3, 3, 3]


@pytest.mark.parametrize(("size", "overran"), [(1, True), (300, False)])
def test_a_deadline_counts_only_the_checks_own_share_of_the_machine(tmp_path, size, overran):
    command = [sys.executable, "-c", "import time; time.sleep(1)"]
    start = partial(process.Fresh, command, os.environ, tmp_path)
    assert process.watch(start, 0.1, process.RunState(size)).overran is overran


@pytest.mark.parametrize(
    ("gib", "groups", "expected"),
    [
        (400, {}, 16),
        (10, {}, 3),
        (1, {}, 1),
        (400, {"memory.max": "max", "cpu.max": "max 100000"}, 16),
        (400, {"memory.max": 7 * 2**30}, 2),
        (400, {"cpu.max": "450000 100000"}, 4),
        (400, {"memory/memory.limit_in_bytes": 7 * 2**30, "cpu/cpu.cfs_quota_us": -1}, 2),
        (400, {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}, 1),
    ],
)
def test_cores_and_memory_bound_the_checks_at_once(host, monkeypatch, gib, groups, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16))
    host.write("proc/meminfo", f"MemTotal: 1 kB\nMemAvailable:   {gib * 2**20} kB\n")
    for name, value in groups.items():
        host.write(f"sys/fs/cgroup/{name}", f"{value}\n")
    assert runner.checks_at_once(host.root) == expected
