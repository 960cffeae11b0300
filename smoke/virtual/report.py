"""The verdict of a rehearsal, and its figures."""

from __future__ import annotations

import re
from typing import Any

from . import findings
from .history import Ending, History, Step, program_bytes
from .journal import Event
from .stage import Stage

# jax refuses these programs itself, before a compiler sees them.
_NOT_LOWERED = re.compile(r"Pallas TPU lowering|LoweringException|MLIR translation rule|Mosaic")


def make(history: History, ending: Ending, stage: Stage) -> dict[str, Any]:
    failure = _decisive_failure(history, ending)
    verdict = _verdict(history, ending, failure)
    peak = history.peak or {}
    low, high = history.low_bytes, history.high_bytes
    if failure and verdict == "out-of-memory":
        peak, low, high = failure, failure["low_bytes"], failure["high_bytes"]
    steps = sorted(history.steps.values(), key=lambda step: (-program_bytes(step.heaviest), -step.seconds))
    placeholders = {(one["shape"], one["line"]): None for one in history.notes.get("placeholder", [])}
    return {
        "verdict": verdict,
        "accelerator": stage.accelerator.name,
        "topology": stage.accelerator.topology,
        "compiler": stage.compiler,
        "found_tpu": history.found_tpu,
        "peak_bytes": peak.get("bytes", 0),
        "peak_low_bytes": low,
        "peak_high_bytes": high,
        "limit_bytes": history.limit,
        "memory": peak.get("parts"),
        "arrays": peak.get("arrays", []),
        "padding_bytes": peak.get("padding_bytes", 0),
        "peak_during": peak.get("during", ""),
        "peak_line": peak.get("line", ""),
        "programs": [_program(step) for step in steps],
        "findings": findings.find(verdict, history, ending, failure),
        "placeholders": [{"shape": shape, "line": line} for shape, line in placeholders],
        "ended": ending.how,
        "exit_status": ending.status,
        "seconds": round(ending.seconds, 2),
        "output": ending.output,
    }


def _decisive_failure(history: History, ending: Ending) -> Event | None:
    """A program may catch a failure and go on, as one does that searches for a batch size."""
    if history.standing:
        return next(iter(history.standing.values()))
    if ending.is_clean:
        return None
    said = ending.output[-4000:] + "".join(one["message"] for one in history.notes.get("exception", []))
    return next((one for one in reversed(history.failures) if one["message"][:60] in said), None)


def _verdict(history: History, ending: Ending, failure: Event | None) -> str:
    if failure:
        return "crashed" if failure["kind"] == "unsupported" else str(failure["kind"])
    if ending.how == "timeout":
        return "timed-out"
    if ending.is_clean and not history.has_run:
        return "no-tpu-work"
    if ending.is_clean:
        return "fits" if history.high_bytes <= history.limit else "cannot-tell"
    exceptions = history.notes.get("exception", [])
    return "compile-failed" if exceptions and _NOT_LOWERED.search(exceptions[0]["message"]) else "crashed"


def _program(step: Step) -> dict[str, Any]:
    heaviest = step.heaviest
    return {
        "name": heaviest["name"],
        "line": heaviest["line"],
        "compiles": step.compiles,
        "cached": step.cached,
        "runs": step.runs,
        "compile_seconds": round(step.seconds, 3),
        "devices": heaviest["devices"],
        "peak_bytes": program_bytes(heaviest),
        "argument_bytes": heaviest["memory"]["argument"],
        "temp_bytes": heaviest["memory"]["temp"],
        "output_bytes": heaviest["memory"]["output"],
        "collectives": heaviest["collectives"],
    }
