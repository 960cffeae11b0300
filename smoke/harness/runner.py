"""Collect the checks with pytest, run them, and turn what happens into a report."""

from __future__ import annotations

import importlib
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from ..model.machine import Machine
from ..model.report import Mode, NotPassed, Report, Result
from ..model.spec import WORKLOADS, Spec, UsageError
from . import schedule
from .check import Busy, Check, Trial
from .donors import Donors
from .process import Crowd

# Every `test_*.py` there joins the suite. The folder has no `__init__.py` because pytest would import it
# together with those of all the folders above.
CHECKS = Path(__file__).parents[1] / "checks"


def run(spec: Spec, mode: Mode, machine: Machine, only: Sequence[str], jobs: int = 1) -> Report:
    plugin = _Plugin(spec, mode, machine, only, jobs)
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        del os.environ[name]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["-c", os.devnull, f"--rootdir={CHECKS}", f"--confcutdir={CHECKS}", "--noconftest"]
    options += ["--import-mode=importlib", "--assert=plain", "--capture=no"]
    for unwanted in ("cacheprovider", "faulthandler", "terminal"):
        options += ["-p", f"no:{unwanted}"]
    status = pytest.main([*options, str(CHECKS)], plugins=[plugin])

    report = plugin.report
    if plugin.unknown and not plugin.broken:
        raise UsageError(f"The spec lists checks that this image cannot run: {', '.join(plugin.unknown)}.")
    if plugin.broken:
        message = "The suite itself is broken."
        report.checks.append(_suite_failure(message, traceback="\n".join(plugin.broken)))
    elif not report.checks and status == pytest.ExitCode.NO_TESTS_COLLECTED:
        report.checks.append(_suite_failure(f"No check matches {', '.join(only) or 'this image'}."))
    elif status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        report.complete = False
        report.checks.append(_suite_failure(f"pytest stopped early ({pytest.ExitCode(status).name})."))
    return report


def _suite_failure(message: str, **evidence: str) -> Result:
    return Result("suite", "failed", message=message, evidence=evidence)


class _CheckModule(pytest.Module):
    def _getobj(self) -> ModuleType:
        # pytest would name the module after the folders above, and so load the package a second time.
        return importlib.import_module(f"..checks.{self.path.stem}", __package__)


class _Plugin:
    def __init__(self, spec: Spec, mode: Mode, machine: Machine, only: Sequence[str], jobs: int) -> None:
        self.spec, self.machine, self.only, self.jobs = spec, machine, only, jobs
        self.crowd, self.donors = Crowd(), Donors()
        self.tests: dict[Check, Callable[[Trial], None]] = {}
        self.report = Report(mode, spec.accelerator.name, complete=not only)
        self.results: dict[str, Result] = {}
        self.broken: list[str] = []
        self.unknown: list[str] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "planned_by(plan): the checks that a test stands for")

    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> Any:
        return _CheckModule.from_parent(parent, path=module_path)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        (marker,) = metafunc.definition.iter_markers("planned_by")
        checks = list(marker.kwargs["plan"](self.spec))
        metafunc.parametrize("trial", checks, ids=[check.name for check in checks])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.broken.append(report.longreprtext)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # For an empty plan pytest makes a placeholder, which is no check of this image.
        planned = {check.name: (check, item) for item in items if (check := _check_of(item))}
        if len(planned) < sum(_check_of(item) is not None for item in items):
            self.broken.append("Two checks have one name, so one of them wouldn't run.")
        self.unknown = [name for name in self.spec.checks if name not in {*planned, *WORKLOADS}]

        def depth(name: str) -> int:
            return max((depth(need) + 1 for need in planned[name][0].needs if need in planned), default=0)

        items.clear()
        if self.unknown:
            return
        for name in sorted(planned, key=depth):
            if not self.only or any(fnmatchcase(name, pattern) for pattern in self.only):
                check, item = planned[name]
                on_tpu = check.framework and self.report.mode == "hardware"
                self.results[name] = Result(name, level="hardware" if on_tpu else check.level)
                assert isinstance(item, pytest.Function)
                self.tests[replace(check, shares="the TPU") if on_tpu else check] = item.function
                items.append(item)
        self.report.checks = list(self.results.values())

    def pytest_runtestloop(self) -> bool | None:
        """pytest runs one test at a time, so we call them ourselves. Its own loop ends a broken run."""
        if self.broken:
            return None
        ending = schedule.run(list(self.tests), self.jobs, self.crowd, self._run)
        with closing(self.donors), closing(ending):
            for number, check in enumerate(ending, 1):
                result = self.results[check.name]
                line = (
                    f"[{number}/{len(self.results)}] {result.name} {result.status} ({result.duration:.1f} s)"
                )
                print(line, file=sys.stderr, flush=True)
        return True

    def _run(self, check: Check) -> None:
        result, start = self.results[check.name], time.monotonic()
        try:
            self.tests[check](self._trial(check))
        except NotPassed as error:
            result.status, result.message = error.status, str(error)
            result.evidence.update(error.evidence)
            if isinstance(error, Busy):
                self.report.busy = True
        except KeyboardInterrupt:
            result.status, result.message = "skipped", "The run ended during this check."
        # pytest.skip and sys.exit raise what is no Exception, and neither may pass for a verdict.
        except BaseException as error:
            result.status, result.message = "failed", f"The check itself raised {error!r}."
            result.evidence["traceback"] = traceback.format_exc()
        result.duration = round(time.monotonic() - start, 2)

    def _trial(self, check: Check) -> Trial:
        result = self.results[check.name]
        trial = Trial(check, self.spec, self.report.mode, self.machine, result, self.crowd, self.donors)
        if trial.on_tpu and self.report.busy:
            raise NotPassed("The TPU is busy.", "skipped")
        if check.compiler and not self.spec.runtimes.get(check.compiler):
            message = f"This image has no libtpu for {check.compiler}, so nothing can be compiled for a TPU."
            raise NotPassed(message, "skipped", absent="libtpu")
        for need in check.needs:
            if need in self.results and self.results[need].status != "passed":
                raise NotPassed(f"Needs {need}, which did not pass.", "skipped")
        trial.result.status, trial.result.message = "failed", "The check reached no verdict."
        return trial


def _check_of(item: pytest.Item) -> Check | None:
    check = item.callspec.params["trial"] if isinstance(item, pytest.Function) else None
    return check if isinstance(check, Check) else None
