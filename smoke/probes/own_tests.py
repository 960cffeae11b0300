"""Run one of the target's own pytest files."""

from __future__ import annotations

import inspect
import os
import resource
import sys
import threading
from collections import Counter
from collections.abc import Generator
from types import CodeType, FrameType
from typing import Any

import pytest

from . import note

_MOST_NAMED = 5
_DEFAULT_PATTERNS = {"python_functions": "test", "python_classes": "Test"}


class _Tally:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.first_failure = ""
        self.skipped: list[str] = []
        self.waiting: list[str] = []
        self.interruption = ""
        self.collected: list[pytest.Item] = []
        self.inheritors: list[type] = []
        self.passed_over: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Module, name: str, obj: object) -> None:
        """Notes each class that only inherits its tests, since its source shows none."""
        if isinstance(obj, type) and name.startswith("Test") and obj.__module__ == collector.module.__name__:
            tests = {one for one in dir(obj) if one.startswith("test")}
            if tests and tests.isdisjoint(vars(obj)) and not type.__subclasses__(obj):
                self.inheritors.append(obj)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.collected.append(item)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.waiting = [item.nodeid for item in session.items]
        kept = set(map(id, session.items))
        self.passed_over = [f"{item.nodeid} (deselected)" for item in self.collected if id(item) not in kept]
        classes = {getattr(item, "cls", None) for item in self.collected}
        self.passed_over += [
            f"those of {subclass.__name__}" for subclass in self.inheritors if subclass not in classes
        ]

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if not report.passed or report.when == "call":
            self.outcomes[report.outcome] += 1
            if report.nodeid in self.waiting:
                self.waiting.remove(report.nodeid)
        if report.skipped:
            # A skip's report is its file, its line and its reason.
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
            self.skipped.append(f"{report.nodeid} ({reason.removeprefix('Skipped: ')})")
        if report.failed and not self.first_failure:
            self.first_failure = f"{report.nodeid}\n{report.longreprtext}"[-8000:]

    pytest_collectreport = pytest_runtest_logreport

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        note(doing=f"running {nodeid}")

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """pytest calls this for `pytest.exit` too."""
        self.interruption = excinfo.exconly().removeprefix("_pytest.outcomes.")


class _Watch:
    """Sees Python enter each written test, since pytest also reports a pass for code that never ran."""

    def __init__(self, path: str, written: dict[int, str]) -> None:
        self._path = os.path.realpath(path)
        self._is_the_file: dict[str, bool] = {}
        self.unseen = dict(written)
        self._of_items: set[int | None] = set()

    def _line(self, code: CodeType | None) -> int | None:
        """Gives the first line of code that is in the file."""
        if code is None:
            return None
        if code.co_filename not in self._is_the_file:
            self._is_the_file[code.co_filename] = os.path.realpath(code.co_filename) == self._path
        return code.co_firstlineno if self._is_the_file[code.co_filename] else None

    def _line_of(self, item: pytest.Item) -> int | None:
        function = inspect.unwrap(getattr(item, "function", print))
        return self._line(getattr(function, "__code__", None))

    def _on_call(self, frame: FrameType, event: str, _: object) -> None:
        line = self._line(frame.f_code) if event == "call" else None
        if line in self.unseen and self.unseen[line].rpartition("::")[2] == frame.f_code.co_name:
            del self.unseen[line]
            # Profiling slows a test. It stays on only to see a call of a test that pytest didn't collect.
            if self.unseen.keys() <= self._of_items:
                sys.setprofile(None)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._of_items = set(map(self._line_of, session.items))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        line, children = self._line_of(item), resource.getrusage(resource.RUSAGE_CHILDREN)
        if line in self.unseen or not self.unseen.keys() <= self._of_items:
            threading.setprofile(self._on_call)
            sys.setprofile(self._on_call)
        yield
        sys.setprofile(None)
        threading.setprofile(None)
        # A decorator may run its test in other processes, which we can't watch.
        if line and resource.getrusage(resource.RUSAGE_CHILDREN) != children:
            self.unseen.pop(line, None)


def run(
    path: str, root: str, written: list[tuple[int, str]], patterns: dict[str, list[str]]
) -> dict[str, Any]:
    note(doing=f"importing {os.path.basename(path)}")
    # The suite keeps plugins away from its own checks, but these tests may need those that are installed.
    os.environ.pop("PYTEST_DISABLE_PLUGIN_AUTOLOAD", None)
    tally, watch = _Tally(), _Watch(path, dict(written))
    options = ["-c", os.devnull, f"--rootdir={os.path.dirname(path)}", f"--confcutdir={root}"]
    options += ["--tb=short", "--capture=no", "-q", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    for setting, default in _DEFAULT_PATTERNS.items():
        options += ["-o", f"{setting}={' '.join([default, *patterns.get(setting, ())])}"]
    status = pytest.main([*options, path], plugins=[tally, watch])
    unseen = [f"{name} (line {line})" for line, name in watch.unseen.items()]
    return {
        "outcomes": dict(tally.outcomes),
        "traceback": tally.first_failure,
        "skipped": tally.skipped[:_MOST_NAMED],
        "unfinished": tally.waiting[:_MOST_NAMED],
        "passed_over": [*unseen, *tally.passed_over][:1000],
        "interruption": tally.interruption,
        "pytest_status": int(status),
    }
