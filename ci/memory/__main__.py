"""Rehearses each row as it stands and away from the limit, and fails on a wrong verdict."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ci.memory import rows
from ci.memory.rows import Row
from tpuenv import api

_GIB = 2**30
_TARGET = """\
python = "3.12"
accelerator = "v5e-16"
as-of = 2026-12-24
requirements = ["maxtext[tpu]==0.2.7", "jax[tpu]==0.12.1"]
"""
_COLUMNS = "{:36} {:14} {:14} {:>7} {:>7} {:>7} {:>7} {:>7} {:>7}"
Scored = Sequence[tuple[Row, api.RehearseResult]]


def real_total(row: Row, found: api.RehearseResult) -> float | None:
    """Where a report gives only the temporaries, our arguments complete it."""
    if row.total_gib or not (row.temp_gib and found.memory):
        return row.total_gib
    return row.temp_gib + (row.argument_gib or found.memory.arguments / _GIB)


def is_wrong(row: Row, verdict: str) -> bool:
    return verdict == ("out-of-memory" if row.works else "fits")


def line(row: Row, found: api.RehearseResult) -> str:
    sizes = (found.peak_low_bytes, found.peak_bytes, found.peak_high_bytes, found.limit_bytes)
    gibibytes = [*(size / _GIB for size in sizes), real_total(row, found)]
    cells = [f"{one:.2f}" if one else "" for one in gibibytes]
    truth = "works" if row.works else "out-of-memory"
    return _COLUMNS.format(row.name, truth, found.verdict, *cells, round(found.seconds))


def verdicts(scored: Scored) -> str:
    right = sum(found.verdict == ("fits" if row.works else "out-of-memory") for row, found in scored)
    undecided = sum(found.verdict == "cannot-tell" for _, found in scored)
    wrong = sum(is_wrong(row, found.verdict) for row, found in scored)
    failed = len(scored) - right - undecided - wrong
    return f"of {len(scored)}, {right} right, {undecided} cannot-tell, {wrong} wrong, {failed} didn't run"


def figures(scored: Scored) -> list[str]:
    arguments, totals, inside = [], [], 0
    for row, found in scored:
        if row.argument_gib and found.memory:
            arguments.append(abs(found.memory.arguments / _GIB / row.argument_gib - 1))
        if (real := real_total(row, found)) and found.memory:
            totals.append(abs(found.peak_bytes / _GIB / real - 1))
            inside += found.peak_low_bytes <= real * _GIB <= found.peak_high_bytes
    said = [f"Arguments: of {len(arguments)}, the worst is off by {max(arguments):.1%}"] if arguments else []
    if totals:
        errors = f"off by {statistics.median(totals):.1%} at the median and {max(totals):.1%} at worst"
        said.append(f"Totals: of {len(totals)}, {inside} inside the range, {errors}")
    return said


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outcomes", type=Path, default=Path(__file__).with_name("outcomes.tsv"))
    parser.add_argument("names", nargs="*", help="the ids of the rows to rehearse; default: all")
    options = parser.parse_args()
    chosen = [row for row in rows.read(options.outcomes) if row.name in options.names or not options.names]
    moved = [other for row in chosen if (other := row.moved())]
    scored = []
    with tempfile.TemporaryDirectory() as name:
        project, prefix = Path(name, "project"), Path(name, "env")
        (project / "images").mkdir(parents=True)
        (project / "images/maxtext.toml").write_text(_TARGET)
        api.lock("maxtext", project=project, log=sys.stderr).raise_if_failed()
        api.install("maxtext", prefix=prefix, no_tpu=True, no_kernel=True, project=project, log=sys.stderr)
        print(_COLUMNS.format("row", "truth", "verdict", "low", "best", "high", "limit", "real", "seconds"))
        for row in (*chosen, *moved):
            found = api.rehearse(
                None, row.command, prefix=prefix, accelerator=row.accelerator, project=project
            )
            scored.append((row, found))
            print(line(row, found), flush=True)
    print(f"As they stand: {verdicts(scored[: len(chosen)])}")
    print(f"Moved: {verdicts(scored[len(chosen) :])}", *figures(scored), sep="\n")
    return int(any(is_wrong(row, found.verdict) for row, found in scored))


if __name__ == "__main__":
    sys.exit(main())
