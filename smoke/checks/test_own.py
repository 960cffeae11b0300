"""The tests that the target brings, and whatever else it declares that the image lacks."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pytest

from ..harness.check import Check, Trial, planned_by
from ..model.report import NotPassed
from ..model.spec import Spec
from ..model.written import Sources

_MOST_NAMED = 20
# pytest runs the examples in a text file as doctests.
_RUNNABLE = (".py", ".txt", ".rst")


def _every_file(spec: Spec) -> tuple[str, ...]:
    return *spec.tests, *(path for paths in spec.test_folders.values() for path in paths)


def _sources(spec: Spec) -> Sources:
    return _read(_every_file(spec), tuple(spec.test_patterns.items()))


@lru_cache
def _read(paths: tuple[str, ...], patterns: tuple[tuple[str, tuple[str, ...]], ...]) -> Sources:
    return Sources(paths, dict(patterns))


def _test_files(spec: Spec) -> list[str]:
    """Lists the files that must hold tests: each named one but `conftest.py`, and those in folders."""
    is_test_file = _sources(spec).is_test_file
    named = [path for path in spec.tests if os.path.basename(path) != "conftest.py"]
    found = [path for path in _every_file(spec) if path in named or is_test_file(path)]
    return list(dict.fromkeys(found or spec.tests))


def own_tests(spec: Spec) -> Iterator[Check]:
    framework = next((name for name in ("jax", "torch_xla") if spec.holds(name)), None)
    paths = _test_files(spec)
    for path in paths:
        # Files of one name in several folders are told apart by those folders.
        namesakes = [other for other in paths if os.path.basename(other) == os.path.basename(path)]
        above = os.path.commonpath([os.path.dirname(other) for other in namesakes])
        name = os.path.relpath(path, above)
        # We don't know what memory, files or ports a user's tests take.
        yield Check(f"test:{name.removesuffix('.py')}", (path,), framework=framework, alone=True)


def omissions(spec: Spec) -> Iterator[Check]:
    paths = set(_test_files(spec))
    for name, inside in spec.test_folders.items():
        if paths.isdisjoint(inside):
            yield Check(f"test:{name}/", (f"{name} has no test: name a file in it test_SOMETHING.py.",))
    for name, why in spec.left_out.items():
        yield Check(f"left-out:{name}", (why,))


@planned_by(omissions)
def test_nothing_is_omitted(trial: Trial) -> None:
    raise NotPassed(trial.check.subjects[0])


@planned_by(own_tests)
def test_own_tests_pass(trial: Trial) -> None:
    (path,), spec = trial.check.subjects, trial.spec
    if not path.endswith(_RUNNABLE):
        raise NotPassed(f"pytest can't run {os.path.basename(path)}: start it from a test in a .py file.")
    found = trial.probe(
        "own_tests.run",
        path=path,
        root=os.path.commonpath([os.path.dirname(one) for one in _every_file(spec)]),
        written=[(test.line, test.name) for test in _sources(spec).tests(path)],
        patterns=dict(spec.test_patterns),
    )
    _judge(found)
    trial.passed(f"{found['outcomes']['passed']} test(s) passed on the {'TPU' if trial.on_tpu else 'CPU'}.")


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _judge(found: dict[str, Any]) -> None:
    outcomes, lines = found["outcomes"], found["traceback"].splitlines()
    if outcomes.get("failed"):
        # The first line names the test, and pytest starts the lines of the error itself with E.
        error = next((line[1:].strip() for line in lines if line.startswith("E ")), " ".join(lines[1:]))
        raise NotPassed(f"{lines[0]} failed: {error[:400]}")
    if found["interruption"] or found["unfinished"]:
        why = f" ({found['interruption'][:200]})" if found["interruption"] else ""
        left = f" These didn't finish: {', '.join(found['unfinished'])}." if found["unfinished"] else ""
        raise NotPassed(f"pytest stopped early{why}.{left}")
    if found["pytest_status"] not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise NotPassed(f"No test failed, but pytest ended with status {found['pytest_status']}.")
    if outcomes.get("skipped"):
        named = "; ".join(found["skipped"])[:400]
        raise NotPassed(f"{outcomes['skipped']} of its tests were skipped: {named}.", "skipped")
    if found["passed_over"]:
        raise NotPassed(
            f"These tests never ran: {_some(found['passed_over'])}. "
            "Let pytest run each, or rename one that is no test."
        )
    if not outcomes:
        raise NotPassed("It has no test: name a function test_SOMETHING.")
