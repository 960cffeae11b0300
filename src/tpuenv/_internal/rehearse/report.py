"""What a rehearsal found."""

from dataclasses import dataclass
from typing import Literal

import msgspec

from tpuenv._internal.model.finding import Finding
from tpuenv._internal.options.rehearse import Compiler
from tpuenv._internal.utils import process
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import OutsideError

Verdict = Literal[
    "fits", "out-of-memory", "cannot-tell", "compile-failed", "crashed", "timed-out", "no-tpu-work"
]


class Program(msgspec.Struct, frozen=True, kw_only=True):
    """One jitted function or traced step. Its sizes are for one device, in its heaviest compile."""

    name: str
    line: str
    compiles: int
    cached: int
    """How many of its compiles an earlier rehearsal had done."""
    runs: int
    compile_seconds: float
    devices: int
    peak_bytes: int
    argument_bytes: int
    temp_bytes: int
    output_bytes: int
    collectives: dict[str, int]


class Memory(msgspec.Struct, frozen=True, kw_only=True):
    """The bytes on the fullest device, at its fullest."""

    arguments: int
    temporaries: int
    outputs: int
    other: int


class Arrays(msgspec.Struct, frozen=True, kw_only=True):
    """The arrays of one shape that one line made, as they lie on the fullest device."""

    shape: str
    count: int
    bytes: int
    padding_bytes: int
    name: str
    """The name of one of them, as a program's argument."""
    line: str
    is_temporary: bool
    """Whether they exist only inside a program."""


class Placeholder(msgspec.Struct, frozen=True, kw_only=True):
    """A value that the program read, and that wasn't computed."""

    shape: str
    line: str


@dataclass(frozen=True, kw_only=True)
class Report:
    """The supervisor's answer. `api.RehearseResult` inherits these fields."""

    verdict: Verdict
    accelerator: str
    topology: str
    compiler: Compiler
    found_tpu: bool
    """Whether a framework asked for the TPU's devices."""
    peak_bytes: int
    """The most that one device held, or would have had to. With the open compiler, it is an estimate."""
    peak_low_bytes: int
    peak_high_bytes: int
    limit_bytes: int
    memory: Memory | None
    """The parts of the peak, if anything was on a device."""
    arrays: list[Arrays]
    """The largest at the peak."""
    padding_bytes: int
    peak_during: str
    peak_line: str
    programs: list[Program]
    """The heaviest comes first."""
    findings: list[Finding]
    """The cause of a bad verdict comes first."""
    placeholders: list[Placeholder]
    ended: Literal["exited", "repeating", "timeout", "worker-failed", "not-started"]
    exit_status: int | None
    """The command's own, if it ended by itself."""
    seconds: float
    output: str
    """The end of what the command printed."""


def read(outcome: Outcome) -> Report:
    try:
        return msgspec.json.decode(outcome.stdout, type=Report)
    except msgspec.DecodeError:
        last_lines = process.tail(outcome.stderr, 8)
        raise OutsideError(
            f"The rehearsal ended with status {outcome.status} and no report:\n{last_lines}",
            "Check this machine's free memory and disk, or try another --engine.",
        ) from None
