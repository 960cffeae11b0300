"""The one file that a user sends back from a TPU, however certifying ended there.

It is written at the start and after each line of progress, so that even a killed run leaves one.
"""

import datetime
import io
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO, cast

import msgspec
from msgspec.structs import replace

from tpuenv._internal.certify import surroundings
from tpuenv._internal.certify.scrubbing import Scrubber
from tpuenv._internal.certify.stage import NoVerdict
from tpuenv._internal.model import written
from tpuenv._internal.model.certificate import Certificate, Check
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.utils import checksums, files, ui, user_files
from tpuenv.errors import InputError, TpuenvError

FORMAT = 1
MAX_LOG_LINES = 500
MAX_LINE = 2000


class _Tee(io.TextIOBase):
    """Passes progress on to the user's stream, if there is one, and gives it to the report too."""

    def __init__(self, stream: TextIO | None, report: "FieldReport") -> None:
        self._stream, self._report = stream, report

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return getattr(self._stream, "encoding", None) or "utf-8"

    def isatty(self) -> bool:
        return bool(self._stream and self._stream.isatty())

    def write(self, text: str) -> int:
        # A progress bar draws itself many times a second, each time with this sequence for erasing a line.
        if "\x1b[2K" not in text:
            self._report.add_to_log(text)
        if self._stream:
            self._stream.write(text)
            self._stream.flush()
        return len(text)


class FieldReport:
    def __init__(self, output: user_files.Output, asked: Mapping[str, object], cache: Path) -> None:
        self._output = output
        self._scrubber = Scrubber(os.environ)
        self._lines: list[str] = []
        self._open_line = ""
        self._content: dict[str, Any] = {"format": FORMAT, "checksum": checksums.BLANK}
        self._add(
            outcome="unfinished",
            error=None,
            tpuenv=version("tpuenv"),
            started=datetime.datetime.now(datetime.timezone.utc),
            asked=asked,
            machine=surroundings.describe(cache),
        )
        self.log = cast(TextIO, _Tee(ui.stream(), self))
        """The stream for the run's progress."""

    def add_to_log(self, text: str) -> None:
        # Only whole lines are scrubbed, since a secret may come in two pieces.
        lines, newline, self._open_line = (self._open_line + text).rpartition("\n")
        if not newline:
            return
        self._lines += [line[:MAX_LINE] for line in self._scrubber.text(lines).split("\n")]
        del self._lines[:-MAX_LOG_LINES]
        # The last save reports a full disk. Until then, it is no reason to stop.
        with suppress(OSError, InputError):
            self.save()

    def add_result(self, found: Certificate, findings: Sequence[Finding], error: TpuenvError | None) -> None:
        # The layers' fingerprints are long, and say nothing of this machine.
        checks = _without_own_output(found.predicate.checks)
        short = replace(found, predicate=replace(found.predicate, layers=(), checks=checks))
        if any(_is_own(check) and check.broke for check in checks):
            findings = [replace(finding, evidence=()) for finding in findings]
        self._add(outcome="failed" if error else "passed", certificate=short, findings=findings)
        if error:
            self._add(error=_described(error))

    def add_failure(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._add(outcome="interrupted")
        else:
            self._add(outcome="error", error=_described(error))
        if isinstance(error, NoVerdict):
            self._add(checks=_without_own_output(error.checks))

    def save(self) -> None:
        """A pipe can't take back what it was given, so it gets only the last report."""
        if not self._output.is_stream:
            self._write()

    def _write(self) -> None:
        self._output.write(checksums.filled(files.pretty(self._content | {"log": self._lines})))

    def close(self) -> None:
        if self._open_line:
            self.add_to_log("\n")
        self._write()

    def _add(self, **parts: object) -> None:
        self._content |= self._scrubber.data(msgspec.to_builtins(parts))


def _is_own(check: Check) -> bool:
    return check.name.startswith("test:")


def _without_own_output(checks: Sequence[Check]) -> tuple[Check, ...]:
    """A test of the user's may print a secret that has no known shape."""
    return tuple(replace(check, message="", evidence={}) if _is_own(check) else check for check in checks)


def _described(error: BaseException) -> dict[str, str]:
    if isinstance(error, TpuenvError):
        return {"kind": error.kind, "message": error.message, "hint": error.hint}
    return {"kind": "bug", "message": "".join(traceback.format_exception(error)), "hint": ""}


@contextmanager
def recording(
    path: Path, asked: Mapping[str, object], cache: Path, overwrite: bool = False
) -> Iterator[FieldReport]:
    """Keeps the report at `path` up to date through the block, and notes whatever ends it."""
    try:
        report = FieldReport(user_files.claim(path, written.is_report, overwrite), asked, cache)
        report.save()
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror}.", "Name another file.") from None
    try:
        yield report
    except BaseException as error:
        report.add_failure(error)
        raise
    finally:
        report.close()
        ui.say(f"The report to send back is {path}")
