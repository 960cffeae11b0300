"""The installed binaries would load. Nothing is loaded to find out, so these checks need no probe."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from ..binary import faults, installed
from ..binary.faults import Resolver
from ..binary.loader import Loader
from ..binary.survey import Survey
from ..harness.check import Check, Trial, planned_by
from ..model.report import Evidence
from ..model.spec import Spec

# A run has one spec, and its three checks share the reading of every file.
_surveys: list[Survey] = []


def _survey(spec: Spec) -> Survey:
    if not _surveys:
        loader = Loader(sys.executable, os.environ, Path("/etc/ld.so.cache"))
        _surveys.append(Survey(loader, list(installed.find(spec.packages)), spec.named, spec.runtimes))
    return _surveys[0]


def _has_binaries(spec: Spec) -> bool:
    return any(spec.runtimes.values()) or any(each.binaries for each in installed.find(spec.packages))


def _has_numpy_2(spec: Spec) -> bool:
    major = re.match(r"\d+", str(spec.packages.get("numpy")))
    return major is not None and int(major[0]) >= 2 and _has_binaries(spec)


def _plan(name: str, applies: Callable[[Spec], bool]) -> Callable[[Spec], list[Check]]:
    return lambda spec: [Check(name, shares="the survey")] if applies(spec) else []


def _passed(trial: Trial, message: str, evidence: Evidence, **counts: int) -> None:
    optional = evidence["optional_count"]
    trial.passed(message + (f", apart from {optional} optional." if optional else "."), **counts, **evidence)


@planned_by(_plan("binary:libraries", _has_binaries))
def test_needed_libraries_are_found(trial: Trial) -> None:
    survey = _survey(trial.spec)
    evidence = faults.judge(survey, faults.libraries(survey))
    files = len(survey.subjects)
    _passed(trial, f"All {files} binaries find their libraries", evidence, files=files)


@planned_by(_plan("binary:symbols", _has_binaries))
def test_symbols_resolve(trial: Trial) -> None:
    survey = _survey(trial.spec)
    resolver = Resolver(survey)
    evidence = faults.judge(survey, faults.symbols(survey, resolver))
    files = sum(not (subject.unreadable or subject.load.missing) for subject in survey.subjects)
    message = f"All {files} binaries that find their libraries find their symbols"
    _passed(trial, message, evidence, files=files, symbols=resolver.count)


@planned_by(_plan("binary:numpy", _has_numpy_2))
def test_extensions_suit_numpy(trial: Trial) -> None:
    survey = _survey(trial.spec)
    builds = faults.numpy_builds(survey)
    evidence = faults.judge(survey, faults.numpy(survey, builds, trial.spec.packages["numpy"]))
    message = f"All {len(builds)} binaries that use NumPy's C API were built for NumPy 2"
    _passed(trial, message, evidence, files=len(builds))
