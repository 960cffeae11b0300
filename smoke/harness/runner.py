"""Collects the checks with pytest, runs them side by side, and turns what happens into a report."""

from __future__ import annotations

import importlib
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType

import pytest

from ..judging import causes
from ..model.machine import Machine, attribute
from ..model.report import Mode, NotPassed, Report, Result
from ..model.spec import WORKLOADS, Spec, UsageError
from .check import JOINING, Busy, Check, Trial
from .forkserver import ForkServers
from .hosts import Hosts
from .process import RunState

# Every `test_*.py` there joins the suite. The folder has no `__init__.py` because pytest would import it
# together with those of all the folders above.
CHECKS = Path(__file__).parents[1] / "checks"

#: Each check with its test function, listed after the checks that it needs.
Plan = dict[Check, Callable[[Trial], None]]
#: The memory that is set aside for each check.
CHECK_BYTES = 3 * 2**30


def run(
    spec: Spec, mode: Mode, machine: Machine, only: Sequence[str], jobs: int, doubt: causes.Doubt | None
) -> Report:
    report = Report(mode, spec.accelerator.name, complete=not only)
    evidence = {}
    try:
        if plan := _plan(spec, mode, only):
            _Runner(spec, machine, report, doubt).run(plan, jobs)
            return report
        message = f"No check matches {', '.join(only) or 'this image'}."
    except UsageError:
        raise
    except KeyboardInterrupt:
        message = "The run was interrupted."
        report.complete = False
    except Exception:
        message = "The suite itself is broken."
        evidence["traceback"] = traceback.format_exc()
    report.checks.append(Result("suite", "failed", message=message, evidence=evidence))
    return report


class _CheckModule(pytest.Module):
    def _getobj(self) -> ModuleType:
        # pytest would name the module after the folders above, and so load the package a second time.
        return importlib.import_module(f"..checks.{self.path.stem}", __package__)


class _Collector:
    def __init__(self) -> None:
        self.tests: list[pytest.Function] = []
        self.errors: list[str] = []

    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> pytest.Module:
        return _CheckModule.from_parent(parent, path=module_path)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.tests += [item for item in report.result if isinstance(item, pytest.Function)]
        if not report.passed:
            self.errors.append(report.longreprtext)


def _collect() -> list[pytest.Function]:
    """Has pytest find the tests, untouched by the settings and plugins of the image or its user."""
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        del os.environ[name]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["-c", os.devnull, f"--rootdir={CHECKS}", f"--confcutdir={CHECKS}", "--noconftest"]
    options += ["--collect-only", "--assert=plain", "--capture=no", "-o", "markers=planned_by"]
    for unwanted in ("cacheprovider", "faulthandler", "terminal"):
        options += ["-p", f"no:{unwanted}"]
    collector = _Collector()
    status = pytest.main([*options, str(CHECKS)], plugins=[collector])
    if status == pytest.ExitCode.INTERRUPTED and not collector.errors:
        raise KeyboardInterrupt
    if status != pytest.ExitCode.OK or collector.errors:
        raise RuntimeError("\n".join([f"pytest ended with status {status:d}.", *collector.errors]))
    return collector.tests


def _on_the_tpu(check: Check, spec: Spec) -> Check:
    needs = check.needs if check.name == JOINING else (*check.needs, JOINING)
    shares = check.shares if spec.has_virtual_chips else "the TPU"
    return replace(check, needs=needs, level="hardware", shares=shares)


def _plan(spec: Spec, mode: Mode, only: Sequence[str]) -> Plan:
    checks: dict[str, Check] = {}
    tests: Plan = {}
    for test in _collect():
        (marker,) = test.iter_markers("planned_by")
        for planned in marker.kwargs["plan"](spec):
            check = _on_the_tpu(planned, spec) if planned.framework and mode == "hardware" else planned
            if check.name in checks:
                raise RuntimeError(f"Two checks are named {check.name}, so one of them wouldn't run.")
            checks[check.name], tests[check] = check, test.function
    if unknown := [name for name in spec.checks if name not in checks and name not in WORKLOADS]:
        raise UsageError(f"The spec lists checks that this image cannot run: {', '.join(unknown)}.")

    def depth(check: Check) -> int:
        return max((depth(checks[need]) + 1 for need in check.needs if need in checks), default=0)

    selected = [check for check in tests if any(fnmatchcase(check.name, glob) for glob in only or ["*"])]
    return {check: tests[check] for check in sorted(selected, key=depth)}


class _Runner:
    """Calls the test functions in threads, since pytest itself would run one at a time."""

    def __init__(self, spec: Spec, machine: Machine, report: Report, doubt: causes.Doubt | None) -> None:
        self.spec, self.machine, self.report, self.doubt = spec, machine, report, doubt
        self.state, self.servers = RunState(), ForkServers()
        self.hosts = Hosts(spec, self.state)
        self.tests: Plan = {}
        self.results: dict[str, Result] = {}

    def run(self, plan: Plan, jobs: int) -> None:
        self.tests = plan
        self.results = {check.name: Result(check.name, level=check.level) for check in plan}
        self.report.checks = list(self.results.values())
        finished = side_by_side(list(self.tests), jobs, self.state, self._run_check)
        with closing(self.servers), closing(self.hosts), closing(finished):
            for number, check in enumerate(finished, 1):
                result = self.results[check.name]
                line = f"[{number}/{len(plan)}] {result.name} {result.status} ({result.duration:.1f} s)"
                print(line, file=sys.stderr, flush=True)

    def _run_check(self, check: Check) -> None:
        result, start = self.results[check.name], time.monotonic()
        trial = Trial(
            check, self.spec, self.report.mode, self.machine, result, self.state, self.servers, self.doubt
        )
        try:
            if trial.on_tpu or check.name == JOINING:
                self._attempt_with_other_hosts(trial)
            elif reason := self._reason_to_skip(trial):
                raise reason
            else:
                self._attempt(trial)
        except NotPassed as error:
            result.status, result.message = error.status, str(error)
            result.evidence.update(error.evidence)
            if isinstance(error, Busy):
                self.report.busy = True
        except KeyboardInterrupt:
            result.status, result.message = "skipped", "The run ended during this check."
        # pytest.skip and sys.exit raise a BaseException, and neither may count as a verdict.
        except BaseException as error:
            result.status, result.message = "failed", f"The check itself raised {error!r}."
            result.evidence["traceback"] = traceback.format_exc()
        result.duration = round(time.monotonic() - start, 2)

    def _attempt(self, trial: Trial) -> None:
        trial.result.status, trial.result.message = "failed", "The check reached no verdict."
        self.tests[trial.check](trial)

    def _attempt_with_other_hosts(self, trial: Trial) -> None:
        """A failure counts only if every host took part from the start of the check to its end."""
        name, reason = trial.check.name, self._reason_to_skip(trial)
        self.hosts.start(name, is_ready=reason is None)
        if reason:
            raise reason
        try:
            self._attempt(trial)
        except Exception as error:
            is_busy = isinstance(error, Busy)
            absent = self.hosts.finish(name, had_tpu=not is_busy)
            if absent and not is_busy:
                trial.result.evidence.update(getattr(error, "evidence", {}))
                raise causes.dropped_out(name, absent) from error
            raise
        self.hosts.finish(name, had_tpu=True)

    def _reason_to_skip(self, trial: Trial) -> NotPassed | None:
        if trial.on_tpu and self.report.busy:
            return NotPassed("The TPU is busy.", "skipped")
        if (compiler := trial.check.compiler) and not self.spec.runtimes.get(compiler):
            message = f"This image has no libtpu for {compiler}, so nothing can be compiled for a TPU."
            return NotPassed(message, "skipped", absent="libtpu")
        for need in trial.check.needs:
            if need in self.results and self.results[need].status != "passed":
                return NotPassed(f"Needs {need}, which did not pass.", "skipped")
        if trial.on_tpu and self.report.lacks_hosts():
            return NotPassed("An earlier check did not find the slice's hosts.", "skipped")
        return None


def side_by_side(
    checks: Sequence[Check], jobs: int, state: RunState, work: Callable[[Check], None]
) -> Generator[Check, None, None]:
    """Starts each check once its needs are met and a core is free, and gives each as it ends.

    `checks` lists every check after those that it needs.
    """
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
    available = re.search(r"MemAvailable: +(\d+) kB", attribute(root, "proc/meminfo"))
    limits = [len(os.sched_getaffinity(0)), int(available[1]) * 1024 // CHECK_BYTES if available else 1]
    # The first of each pair of files is cgroup v2's, and the second is v1's. No limit is `max` or -1.
    memory = attribute(groups, "memory.max") or attribute(groups, "memory/memory.limit_in_bytes")
    cpu = attribute(groups, "cpu.max") or " ".join(
        attribute(groups, f"cpu/cpu.cfs_{name}_us") for name in ("quota", "period")
    )
    if memory.isdecimal():
        limits.append(int(memory) // CHECK_BYTES)
    if quota := re.fullmatch(r"(\d+) (\d+)", cpu):
        limits.append(int(quota[1]) // int(quota[2]))
    return max(1, min(limits))
