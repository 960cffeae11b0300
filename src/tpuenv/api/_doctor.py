"""`doctor`."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, TextIO

from tpuenv._internal.compat.releases import STACK
from tpuenv._internal.doctor import interpreter, live, reading
from tpuenv._internal.doctor.diagnosis import diagnose
from tpuenv._internal.doctor.report import Report
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.utils import ui
from tpuenv.api._call import AnyPath, Paths, Result, calling, check_seconds
from tpuenv.errors import FaultError, InputError

if TYPE_CHECKING:
    from tpuenv._internal.doctor.trial import Trial

__all__ = ["DoctorResult", "Finding", "doctor"]

_MAIN_PACKAGES = ("python", *STACK, "flax", "numpy", "scipy")


@dataclass(frozen=True, kw_only=True)
class DoctorResult(Result):
    """The result of `doctor`. It isn't `ok` if a finding has the severity `error`."""

    findings: list[Finding]
    """The likeliest comes first."""
    versions: dict[str, str]
    """The versions of Python and the main packages, as far as they were found."""
    trial: "Trial | None" = None


def doctor(
    files: Paths = (),
    *,
    stream: TextIO | BinaryIO | None = None,
    python: AnyPath | None = None,
    deadline: int = 120,
    try_fix: bool = False,
    project: AnyPath | None = None,
    cache: AnyPath | None = None,
    log: TextIO | None = None,
) -> DoctorResult:
    """Names the cause of a broken environment, and the fix. With nothing to read, it examines this machine.

    Args:
        files: Package lists, logs, notebooks or certificates. `-` is standard input.
        stream: More such text or bytes, as from a pipe or an `io.StringIO`. An empty one counts as none.
        python: The interpreter or environment to examine, as well as any files.
        deadline: Seconds for each import.
        try_fix: Try the first fix beside the examined environment, which stays as it is.
    """
    with calling(project, cache, log) as call:
        check_seconds("deadline", deadline)
        given = [files] if isinstance(files, str | os.PathLike) else files
        names = ["-" if str(name) == "-" else str(call.path(name)) for name in given]
        if try_fix and not python and (names or stream):
            raise InputError("A fix is tried in an environment, and a log is none.", "Add --python PATH.")
        report, examined = Report(), None
        if python:
            # A bare name, like python3.11, is looked for on the path.
            path = call.path(python)
            is_path = "/" in str(python) or path.is_dir()
            examined = interpreter.describe(str(path.absolute() if is_path else python))
            report = live.examine(examined, deadline)
        for name in names:
            reading.read_file(name, report)
        if stream:
            reading.read_stream(stream, "The input", report)
        if report.is_empty and names:
            raise InputError(f"There is nothing in {', '.join(names)}.", "Give a list of packages, or a log.")
        if report.is_empty and not python:
            examined = interpreter.describe(interpreter.default())
            report = live.examine(examined, deadline)

        findings, tried = diagnose(report), None
        if try_fix and examined:
            # The resolver takes long to import, and a diagnosis doesn't need it.
            from tpuenv._internal.doctor import trial

            store = call.store()
            with store.cache.in_use():
                tried = trial.of_first(findings, examined, deadline, store)
        seen = report.versions.seen
        versions = {name: str(seen[name].version) for name in _MAIN_PACKAGES if name in seen}
        error = None
        if faults := sum(finding.severity == "error" for finding in findings):
            error = FaultError(f"Found {ui.count(faults, 'fault')}.", "Start with the first.")
        return DoctorResult(
            findings=findings, versions=versions, trial=tried, error=error, warnings=call.warnings
        )
