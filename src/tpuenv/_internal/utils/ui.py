"""Progress and warnings. Text is never read as markup."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TextIO

from tpuenv._internal.utils.logins import redact

if TYPE_CHECKING:
    from rich.progress import Progress


@dataclass
class _Listener:
    stream: TextIO | None
    warnings: list[str] = field(default_factory=list)


_listener: ContextVar[_Listener | None] = ContextVar("listener", default=None)
_shown: ContextVar["Progress | None"] = ContextVar("shown", default=None)


@contextmanager
def directed_to(stream: TextIO | None) -> Iterator[list[str]]:
    """Sends the block's progress to `stream`, or nowhere. Gives a list that collects its warnings."""
    listener = _Listener(stream)
    token = _listener.set(listener)
    try:
        yield listener.warnings
    finally:
        _listener.reset(token)


def stream() -> TextIO | None:
    """Says where progress goes now. Outside `directed_to`, that is standard error."""
    listener = _listener.get()
    return listener.stream if listener else sys.stderr


def plain(text: str) -> str:
    """Replaces the control characters with which text from outside could steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def brief(text: str) -> str:
    """Shortens text from outside for a message, and drops the login of any address in it."""
    return redact(text)[:300]


def printable(text: str, output: TextIO) -> str:
    """Escapes what `output` can't encode: an accent in an ASCII locale, or a name that isn't UTF-8."""
    encoding = getattr(output, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def write(text: str) -> None:
    """Passes a child's own output on, unchanged."""
    if output := stream():
        output.write(printable(text, output))
        output.flush()


def say(message: str) -> None:
    write(plain(message) + "\n")


def warn(message: str) -> None:
    if listener := _listener.get():
        listener.warnings.append(message)
    say(f"warning: {message}")


def display(package: str) -> str:
    """Spells a package's name as its makers do."""
    return "torch_xla" if package == "torch-xla" else package


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.{2 if unit == 'GB' else 1}f} {unit}"
    return f"{count:.0f} B"


def read_size(text: str) -> int | None:
    """Reads a size like `20GB` or `1.5 GiB`, in bytes. Any other text gives None."""
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([kmgt])(i?)b?", text.strip().lower())
    if not found:
        return None
    number, unit, is_binary = found.groups()
    step = 1024 if is_binary else 1000
    return round(float(number) * math.pow(step, "kmgt".index(unit) + 1))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Shows a bar over `total` bytes on a terminal, and one line in a log."""
    output = stream()
    if not (output and output.isatty()):
        say(f"{title} ({size(total)})")
        yield lambda _: None
        return
    with _display(output) as bars:
        task = bars.add_task(title, total=total)
        yield lambda done: bars.advance(task, done)


@contextmanager
def _display(output: TextIO) -> Iterator["Progress"]:
    """A terminal can hold one live display, so a bar inside another's block joins it."""
    if shown := _shown.get():
        yield shown
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with bars.Progress(*columns, console=Console(file=output)) as display:
        token = _shown.set(display)
        try:
            yield display
        finally:
            _shown.reset(token)


def indented(lines: Iterable[object]) -> str:
    """Makes a list that can follow a colon in a message, with each item on a line of its own."""
    return "".join(f"\n  {line}" for line in lines)
