"""Finding the smallest slice on which a program fits, or the largest number that fits in its command."""

from collections.abc import Callable, Sequence

from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.rehearse.report import Report

# A compiler that has more memory may also choose better, so only a size that is far too small is skipped.
_HOPELESS = 1.25
_NO_BETTER = 0.98
_CRASHES_BEFORE_DOUBLING = 3


def smallest(sizes: Sequence[Accelerator], rehearse: Callable[[Accelerator], Report]) -> list[Report]:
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
        if report.verdict in ("out-of-memory", "cannot-tell"):
            if overflow and _is_no_better(report, overflow):
                break
            overflow, crashes = report, 0
            # At best, what one chip needed is spread evenly over the larger slice.
            fewest_chips = size.chips * report.peak_low_bytes / report.limit_bytes / _HOPELESS
        elif report.verdict == "crashed" and report.found_tpu:
            # A program may insist on a number of devices, or divide its batch by it.
            crashes += 1
        else:
            break
    return tried


def _is_no_better(later: Report, earlier: Report) -> bool:
    same_place = (later.peak_during, later.peak_line) == (earlier.peak_during, earlier.peak_line)
    return same_place and later.peak_bytes > _NO_BETTER * earlier.peak_bytes


def largest(low: int, high: int, rehearse: Callable[[int], Report]) -> dict[int, Report]:
    """Bisects, and gives the report for each number that it tried."""
    tried: dict[int, Report] = {}
    while low <= high:
        number = _roundest(low, high)
        report = tried[number] = rehearse(number)
        if report.verdict == "fits":
            low = number + 1
        elif report.ended in ("timeout", "not-started"):
            break
        else:
            high = number - 1
    return tried


def _roundest(low: int, high: int) -> int:
    """Gives the number in the range that the highest power of two divides.

    A batch must often be a multiple of the devices, so no other number is tried while one is left.
    """
    step = 1 << high.bit_length()
    while high // step * step < low:
        step //= 2
    return high // step * step


def outcome(tried: Sequence[Report]) -> Report:
    """Chooses the report to show. A crash says less than a verdict on memory that came before it."""
    for verdicts in (("fits",), ("cannot-tell",), ("out-of-memory", "compile-failed")):
        if found := [report for report in tried if report.verdict in verdicts]:
            return found[-1]
    return tried[0]
