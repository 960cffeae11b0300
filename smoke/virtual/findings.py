"""What a rehearsal has to tell the user, in the form of doctor's findings."""

from __future__ import annotations

import re
import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from .history import Ending, History, Step
from .journal import Event

Finding = dict[str, Any]
_SCORES = {"error": 90, "warning": 30, "note": 0}
_NEARLY_FULL, _MUCH_PADDING = 0.95, 0.05
# Older libtpus list a refused program's largest arrays.
_ALLOCATION = re.compile(r"\d+\. Size: (\S+)\n(?:\s+Operator: (.*)\n)?\s+Shape: (\w+\[[\d,]*\])")
_NO_NETWORK = re.compile(
    r"Network is unreachable|Temporary failure in name resolution|Name or service not known"
    r"|NameResolutionError|couldn't connect to|Could not resolve host"
)


def find(verdict: str, history: History, ending: Ending, failure: Event | None) -> list[Finding]:
    """The cause of a bad verdict comes first."""
    found = []
    if failure and verdict == "out-of-memory":
        found.append(_overflow(failure, history))
    elif failure:
        found.append(_refusal(failure))
    elif verdict == "timed-out":
        found.append(_timeout(history, ending))
    elif verdict == "no-tpu-work":
        found.append(_no_work(history))
    elif verdict == "cannot-tell":
        found.append(_undecided(history))
    elif verdict != "fits":
        found += _crash(verdict, history, ending)
    found += [_recompilation(step) for step in history.steps.values() if step.keeps_compiling][:5]
    found += _replicated(history)
    found += _on_host(history)
    found += _padding(failure if verdict == "out-of-memory" else history.peak, history)
    if verdict in ("fits", "cannot-tell"):
        found += _reservations(history, ending)
    return found


def _finding(kind: str, severity: str, cause: str, fix: str, evidence: Sequence[str] = ()) -> Finding:
    score = _SCORES[severity]
    return {
        "kind": kind,
        "severity": severity,
        "cause": cause,
        "evidence": evidence,
        "fix": fix,
        "score": score,
    }


def size(count: float) -> str:
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"


def _at(line: str) -> str:
    return f" at {line}" if line else ""


def _gist(message: str) -> str:
    return " ".join(message.strip().split("\n\n")[0].split())[:600]


def _overflow(failure: Event, history: History) -> Finding:
    needs = size(failure["bytes"])
    if failure["low_bytes"] < failure["high_bytes"]:
        needs = f"about {needs}, and at least {size(failure['low_bytes'])}"
    cause = (
        f"With {failure['during']}{_at(failure['line'])}, a chip needs {needs}. It has {size(history.limit)}."
    )
    evidence = []
    for allocated, operator, shape in _ALLOCATION.findall(failure["message"])[:5]:
        named = re.search(r'op_name="([^"]*)"', operator)
        evidence.append(f"{allocated}: {shape}, inside the program" + (f" ({named[1]})" if named else ""))
    return _finding("out-of-memory", "error", cause, _what_to_try(failure["parts"]), evidence)


def _undecided(history: History) -> Finding:
    moment = history.riskiest or {}
    cause = (
        f"With {moment['during']}{_at(moment['line'])}, a chip needs between {size(moment['low_bytes'])} and "
        f"{size(moment['high_bytes'])}. It has {size(history.limit)}, which is inside that range."
    )
    fix = f"{_what_to_try(moment['parts'])} Where the image has libtpu, its compiler decides this."
    return _finding("cannot-tell", "error", cause, fix)


def _padding(peak: Event | None, history: History) -> Iterator[Finding]:
    if peak and peak["padding_bytes"] > _MUCH_PADDING * history.limit:
        worst = peak["most_padded"]
        cause = (
            f"{size(peak['padding_bytes'])} of the peak is padding, since a TPU stores arrays in 8x128 tiles."
        )
        evidence = [f"{size(worst['padding_bytes'])} in {worst['shape']}{_at(worst['line'])}"]
        fix = "Give that array one axis that is a multiple of 128, and another that is a multiple of 8."
        yield _finding("padding", "warning", cause, fix, evidence)


def _what_to_try(parts: dict[str, int]) -> str:
    fixes = {
        "temporaries": "Lower the batch or sequence length, accumulate gradients, or rematerialise layers.",
        "arguments": "Shard the weights and the optimiser's state over more devices, or use bfloat16.",
        "outputs": "Make the array sharded from the start, or donate the argument that it replaces.",
        "other": "Delete the arrays that are no longer needed, or shard them over the devices.",
    }
    return f"{fixes[max(parts, key=parts.__getitem__)]} `--smallest` and `--largest` find what fits."


def _refusal(failure: Event) -> Finding:
    message = failure["message"]
    if failure["kind"] == "unsupported":
        lack = message.splitlines()[0].rstrip(".:")
        cause = f"{lack}{_at(failure['line'])}. A real TPU may have no trouble here."
        fix = "Rehearse without that call, and report it to tpuenv."
        return _finding("unsupported", "error", cause, fix, message.splitlines()[1:][-3:])
    cause = f"The compiler refused {failure['during']}{_at(failure['line'])}."
    if re.search("vmem", message[:600], re.IGNORECASE):
        fix = (
            "A kernel's blocks don't fit the chip's vector memory, on a slice of any size. Make them smaller."
        )
    else:
        fix = "Change the operation that the message names. A real TPU refuses it in the same way."
    return _finding("compile-error", "error", cause, fix, [_gist(message)])


def _timeout(history: History, ending: Ending) -> Finding:
    compiling = next(iter(history.compiling.values()), None)
    doing = f"compiling {compiling['name']}{_at(compiling['line'])}" if compiling else "running"
    # The dump ends with the main thread, whose innermost frame comes first.
    frames = ending.stack.strip().split("\n\n")[-1].splitlines()[1:]
    evidence = [frame.strip() for frame in frames if "/smoke/" not in frame][:6]
    cause = f"The command was still {doing} after {ending.seconds:.0f} s."
    return _finding("timeout", "error", cause, "Raise --timeout, or rehearse a smaller model.", evidence)


def _no_work(history: History) -> Finding:
    if history.found_tpu:
        cause = "The command found the TPU, and ran no program on it."
        fix = "Rehearse at least one step. torch_xla runs nothing before `torch_xla.sync()`."
    else:
        cause = "The command ended without using the TPU."
        fix = "Check that it uses jax or torch_xla, and doesn't set JAX_PLATFORMS or PJRT_DEVICE to the CPU."
    return _finding("no-tpu-work", "error", cause, fix)


def _crash(verdict: str, history: History, ending: Ending) -> Iterator[Finding]:
    exception = next(iter(history.notes.get("exception", [])), None)
    last_lines = ending.output.strip().splitlines()[-3:]
    if ending.how == "not-started":
        yield _finding("crash", "error", ending.output, "Give the command as you would type it, after `--`.")
        return
    if exception and verdict == "compile-failed":
        cause = f"jax can't lower the program{_at(exception['line'])} for a TPU."
        fix = "Change the operation that the message names. It fails in the same way on a real TPU."
        yield _finding("compile-error", "error", cause, fix, [_gist(exception["message"])])
        return
    status = ending.status or 0
    if exception:
        cause, last_lines = f"The command raised{_at(exception['line'])}: {_gist(exception['message'])}", []
    elif status < 0:
        cause = f"The command was killed: {signal.strsignal(-status)}."
    else:
        cause = f"The command ended with status {status}."
    fix = "Fix it, and rehearse again."
    if _NO_NETWORK.search(ending.output[-6000:]):
        fix = "A rehearsal has no network. Download the data first, or build the model from its config."
    elif "Read-only file system" in ending.output[-6000:]:
        fix = (
            "Name that folder with --mount. The program can then write there, and its writes are thrown away."
        )
    elif status == -signal.SIGKILL:
        fix = "This machine may have run out of memory. Rehearse without loading real weights on the host."
    yield _finding("crash", "error", cause, fix, last_lines)
    if placeholders := history.notes.get("placeholder"):
        last = placeholders[-1]
        cause = (
            f"Before that it read a placeholder{_at(last['line'])}, so a real TPU may have no trouble here."
        )
        reasons = [one["reason"] for one in history.notes.get("not-computed", [])]
        fix = "Leave out any check of that value while you rehearse."
        yield _finding("placeholder", "note", cause, fix, reasons[-3:])


def _recompilation(step: Step) -> Finding:
    compiled = step.heaviest
    seen = [one["arrays"] for one in step.arguments]
    counts = Counter(array for arrays in seen for array in set(arrays))
    # The first compiles differ from the rest in other arrays too, such as an optimiser's new state.
    rare = {array for array, count in counts.items() if count <= max(1, len(seen) // 4)}
    changing = [", ".join([one for one in dict.fromkeys(arrays) if one in rare][:3]) for arrays in seen]
    shapes = list(dict.fromkeys(filter(None, changing)))
    cause = (
        f"{compiled['name']}{_at(compiled['line'])} was compiled {step.compiles} times in {step.runs} runs, "
        f"which took {step.seconds:.1f} s here."
    )
    if len(shapes) > 1:
        fix = "Pad each batch to one shape, or to a few fixed lengths."
        return _finding(
            "recompilation", "warning", f"{cause} Its arguments' shapes keep changing.", fix, shapes[:6]
        )
    fix = "Pass a value that changes as an array, and create each jitted function once, outside the loop."
    cause += " Its arguments keep their shapes, so the program itself changes."
    return _finding("recompilation", "warning", cause, fix)


def _replicated(history: History) -> Iterator[Finding]:
    """Where most large arrays are replicated, the program is data-parallel and means it."""
    named = set()
    for step in history.steps.values():
        for arguments in step.arguments[-1:]:
            copies = sorted(arguments["large_replicated"], key=lambda array: -array["bytes"])
            if not copies or len(copies) > arguments["large_sharded"] or copies[0]["array"] in named:
                continue
            named.add(copies[0]["array"])
            cause = (
                f"Each device holds all {size(copies[0]['bytes'])} of {copies[0]['array']}, while "
                f"{step.heaviest['name']}{_at(step.heaviest['line'])} has its other large arrays sharded."
            )
            evidence = [f"{size(one['bytes'])}: {one['array']}, made{_at(one['line'])}" for one in copies[:5]]
            yield _finding("replicated-array", "warning", cause, "Give it a sharding too.", evidence)


def _on_host(history: History) -> Iterator[Finding]:
    operations = {one["name"]: one["line"] for one in reversed(history.notes.get("host-operation", []))}
    if operations:
        cause = (
            f"torch_xla ran these on the host, and the TPU waits each time: {', '.join(sorted(operations))}."
        )
        evidence = [f"{name}{_at(line)}" for name, line in sorted(operations.items()) if line]
        fix = "Use operations whose result has a fixed shape, such as `torch.where` in place of a mask."
        yield _finding("host-fallback", "warning", cause, fix, evidence)
    calling = [step for step in history.steps.values() if any(one["has_callbacks"] for one in step.arguments)]
    if calling:
        evidence = [f"{step.heaviest['name']}{_at(step.heaviest['line'])}" for step in calling[:5]]
        cause = "Some programs call back to Python, and the TPU waits for the host each time."
        yield _finding(
            "host-callback", "note", cause, "Keep callbacks out of steps that must be fast.", evidence
        )


def _reservations(history: History, ending: Ending) -> Iterator[Finding]:
    """What weakens a yes."""
    caught = [one for one in history.failures if one["kind"] != "unsupported"]
    if caught:
        cause = f"The program caught a failure of {caught[0]['during']}{_at(caught[0]['line'])}, and went on."
        kind = "out-of-memory" if caught[0]["kind"] == "out-of-memory" else "compile-error"
        fix = "Check that what it did instead is what you want."
        yield _finding(kind, "warning", cause, fix, [_gist(caught[0]["message"])])
    if history.peak and history.high_bytes <= history.limit < history.peak["bytes"] / _NEARLY_FULL:
        cause = "The chip is nearly full, and a real one also loses some memory to gaps between arrays."
        yield _finding("nearly-full", "warning", cause, "Leave a few percent free.")
    if ending.how == "repeating":
        cause = (
            "The command only repeated itself, so it was ended. Later phases, such as an evaluation or a "
            "checkpoint, were not reached."
        )
        yield _finding("ended-early", "note", cause, "Rehearse with few steps, or raise --patience.")
    if reasons := [one["reason"] for one in history.notes.get("not-computed", [])]:
        cause = "Some small programs couldn't be computed on the CPU, so their results were placeholders."
        yield _finding(
            "placeholder", "note", cause, "Nothing, unless your program depends on them.", reasons[:3]
        )
