"""Reads users' files and streams into a report."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO, cast

from tpuenv._internal.doctor.report import Report
from tpuenv._internal.logs import pasted
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.utils import files


def read_file(name: str, report: Report) -> None:
    """`-` is standard input."""
    _read(pasted.of_file(name), report)


def read_stream(stream: IO[str] | IO[bytes], source: str, report: Report) -> None:
    """A stream of bytes is decoded as a file is."""
    with ExitStack() as stack:
        if isinstance(stream.read(0), bytes):
            stream = stack.enter_context(files.decoded(cast(IO[bytes], stream), errors="replace"))
        try:
            _read(pasted.of_stream(cast(IO[str], stream), source), report)
        except UnicodeError:
            raise files.not_text(source) from None


def _read(parts: Iterable[str | Certificate], report: Report) -> None:
    for part in parts:
        if isinstance(part, Certificate):
            read_certificate(part, report)
        else:
            report.read(part)


def read_certificate(found: Certificate, report: Report) -> None:
    for check in found.predicate.checks:
        if check.broke:
            details = [str(check.evidence.get(key, "")) for key in ("output", "stack", "traceback")]
            report.read("\n".join([*details, f"Error: {check.message}"]))
    report.set_environment(found.predicate.versions, found.predicate.accelerator)
