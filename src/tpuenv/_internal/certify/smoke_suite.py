"""The smoke suite's command line, and the reading of its report."""

from collections.abc import Sequence

import msgspec

from tpuenv._internal.layers.extras import SMOKE
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.certificate import Check
from tpuenv._internal.utils import process
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import OutsideError

BAD_USAGE, _BUSY = 2, 3


class NoVerdict(OutsideError):
    """The suite ran, and something other than the image kept it from the TPU."""

    def __init__(self, message: str, hint: str, checks: tuple[Check, ...]) -> None:
        super().__init__(message, hint)
        self.checks = checks


class Report(msgspec.Struct):
    mode: str
    busy: bool
    complete: bool
    checks: tuple[Check, ...]


def command(mode: str, row: Accelerator, deadline: int | None, only: Sequence[str] = ()) -> list[str]:
    arguments = [SMOKE, "--json", f"--mode={mode}", f"--accelerator={row.accelerator_type}"]
    arguments += [f"--only={pattern}" for pattern in only]
    if deadline:
        arguments.append(f"--deadline={deadline}")
    return arguments


def checks(outcome: Outcome, mode: str, is_selection: bool = False) -> tuple[Check, ...]:
    """Reads the suite's report. If that doesn't account for the exit status, the suite has crashed."""
    try:
        report = msgspec.json.decode(outcome.stdout, type=Report)
    except msgspec.DecodeError:
        report = Report(mode, busy=False, complete=False, checks=())
    if report.busy and outcome.status == _BUSY:
        raise NoVerdict(
            "The TPU is in use by another process, so nothing was certified.",
            "Stop that process (`sudo lsof /dev/accel* /dev/vfio/*` names it), then certify again.",
            report.checks,
        )
    # A skip makes the suite end with 1, unless it is for lack of a libtpu.
    has_skip = any(check.status == "skipped" and "absent" not in check.evidence for check in report.checks)
    expected_status = 1 if has_skip else 0
    status_is_explained = outcome.status in (0, expected_status) or any(x.broke for x in report.checks)
    claims_hardware = any(check.level == "hardware" for check in report.checks)
    matches_mode = report.mode == mode and (mode == "hardware" or not claims_hardware)
    if report.checks and (report.complete or is_selection) and matches_mode and status_is_explained:
        return report.checks
    crash = Check(
        name="smoke-suite",
        status="crashed",
        level="simulated",
        message=f"The suite ended with status {outcome.status} and no complete report.",
        evidence={"status": outcome.status, "output": process.tail(outcome.stderr)},
    )
    return (*report.checks, crash)
