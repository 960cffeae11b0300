"""Finding the smallest slice of a generation on which a program fits."""

from collections.abc import Callable, Sequence

from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.rehearse.report import Report

# A compiler that has more room may also choose better, so a size is passed over only if it is far too small.
_HOPELESS = 1.25
_NO_BETTER = 0.98
_CRASHES_BEFORE_DOUBLING = 3


def search(sizes: Sequence[Accelerator], rehearse: Callable[[Accelerator], Report]) -> list[Report]:
    """Rehearses from the smallest size up, until one fits or a larger one can't help."""
    tried: list[Report] = []
    overflow: Report | None = None
    fewest_chips, crashes = 0.0, 0
    for size in sizes:
        is_power_of_two = size.chips & (size.chips - 1) == 0
        if size.chips < fewest_chips or (crashes >= _CRASHES_BEFORE_DOUBLING and not is_power_of_two):
            continue
        report = rehearse(size)
        tried.append(report)
        if report.verdict == "out-of-memory":
            if overflow and _is_no_better(report, overflow):
                break
            overflow, crashes = report, 0
            # At best, what one chip needed is spread evenly over the larger slice.
            fewest_chips = size.chips * report.peak_bytes / report.limit_bytes / _HOPELESS
        elif report.verdict == "crashed" and report.found_tpu:
            # A program may insist on a number of devices, or divide its batch by it.
            crashes += 1
        else:
            break
    return tried


def _is_no_better(later: Report, earlier: Report) -> bool:
    same_place = (later.peak_during, later.peak_line) == (earlier.peak_during, earlier.peak_line)
    return same_place and later.peak_bytes > _NO_BETTER * earlier.peak_bytes


def outcome(tried: Sequence[Report]) -> Report:
    """Chooses the report to show. After a run of crashes, the overflow or the crash before them says most."""
    if tried[-1].verdict != "crashed":
        return tried[-1]
    return next((report for report in reversed(tried) if report.verdict == "out-of-memory"), tried[0])
