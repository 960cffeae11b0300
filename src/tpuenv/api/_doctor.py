"""`doctor`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tpuenv._internal.compat.releases import STACK
from tpuenv._internal.doctor import live
from tpuenv._internal.doctor.diagnosis import diagnose
from tpuenv._internal.doctor.report import Report
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.options.declaring import as_list
from tpuenv._internal.options.diagnostics import DoctorOptions
from tpuenv._internal.utils import ui
from tpuenv.api._call import Call, Result, takes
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


@takes(DoctorOptions)
def doctor(options: DoctorOptions, call: Call) -> DoctorResult:
    """Names the cause of a broken environment, and the fix. With no input, it examines this machine.

    A file named `-` is standard input.
    """
    names = ["-" if str(name) == "-" else str(call.path(name)) for name in as_list(options.files)]
    if options.try_fix and not options.python and (names or options.stream):
        raise InputError("A fix is tried in an environment, and a log is none.", "Add --python PATH.")
    report, examined = Report(), None
    if options.python:
        # A bare name, like python3.11, is looked for on the path.
        path = call.path(options.python)
        is_path = "/" in str(options.python) or path.is_dir()
        examined = live.describe(str(path.absolute() if is_path else options.python))
        report = live.examine(examined, options.deadline)
    for name in names:
        report.read_file(name)
    if options.stream:
        report.read_stream(options.stream, "The input")
    if report.is_empty and names:
        raise InputError(f"There is nothing in {', '.join(names)}.", "Give a list of packages, or a log.")
    if report.is_empty and not options.python:
        examined = live.describe(live.default_python())
        report = live.examine(examined, options.deadline)

    findings, tried = diagnose(report), None
    if options.try_fix and examined:
        # The resolver takes long to import, and a diagnosis doesn't need it.
        from tpuenv._internal.doctor import trial

        store = call.store()
        with store.cache.in_use():
            tried = trial.of_first(findings, examined, options.deadline, store)
    seen = report.versions.seen
    versions = {name: str(seen[name].version) for name in _MAIN_PACKAGES if name in seen}
    error = None
    if faults := sum(finding.severity == "error" for finding in findings):
        error = FaultError(f"Found {ui.count(faults, 'fault')}.", "Start with the first.")
    return DoctorResult(findings=findings, versions=versions, trial=tried, error=error)
