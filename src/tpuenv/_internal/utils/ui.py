"""Progress and warnings. Text is never read as markup."""

import math
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TextIO

from tpuenv._internal.utils.logins import redact

if TYPE_CHECKING:
    from rich.progress import Progress

HEARTBEAT_SECONDS = 10.0
"""A log is never silent for longer than this, so that neither a reader nor a CI system takes us for stuck."""


@dataclass
class _Listener:
    stream: TextIO | None
    warnings: list[str] = field(default_factory=list)


class _Heartbeat:
    """Writes a line to a log whenever nothing else has for a while."""

    def __init__(self, output: TextIO) -> None:
        self._output = output
        self._start = self._last = time.monotonic()
        self._step, self._is_mid_line = "", False
        self.lock, self.stop = threading.RLock(), threading.Event()
        self.silencers = 0

    def note(self, text: str, is_step: bool = False) -> None:
        self._last, self._is_mid_line = time.monotonic(), not text.endswith("\n")
        if is_step:
            self._step = text.strip().partition("\n")[0][:100]

    def note_progress(self, step: str) -> None:
        self._step = step

    def run(self) -> None:
        while not self.stop.wait(HEARTBEAT_SECONDS / 10):
            with self.lock:
                now = time.monotonic()
                if self.silencers or self.stop.is_set():
                    self._last = now
                elif now - self._last >= HEARTBEAT_SECONDS:
                    self._beat(now - self._start)

    def _beat(self, seconds: float) -> None:
        line = f"Still working after {seconds:.0f} s" + (f" (last step: {self._step})" if self._step else "")
        text = f"\n{line}\n" if self._is_mid_line else f"{line}\n"
        # The work goes on even if nobody reads its log any more.
        with suppress(OSError, ValueError):
            self._output.write(printable(text, self._output))
            self._output.flush()
        self.note(text)


_heartbeat: ContextVar[_Heartbeat | None] = ContextVar("heartbeat", default=None)
_listener: ContextVar[_Listener | None] = ContextVar("listener", default=None)
_shown: ContextVar["Progress | None"] = ContextVar("shown", default=None)


@contextmanager
def directed_to(stream: TextIO | None) -> Iterator[list[str]]:
    """Sends the block's progress to `stream`, or nowhere. Gives a list that collects its warnings."""
    listener = _Listener(stream)
    token = _listener.set(listener)
    try:
        with _beating(stream):
            yield listener.warnings
    finally:
        _listener.reset(token)


@contextmanager
def _beating(output: TextIO | None) -> Iterator[None]:
    """Keeps a log from falling silent. A block inside another shares the outer one's heartbeat."""
    if output is None or output.isatty() or _heartbeat.get():
        yield
        return
    heartbeat = _Heartbeat(output)
    token = _heartbeat.set(heartbeat)
    try:
        threading.Thread(target=heartbeat.run, daemon=True).start()
        yield
    finally:
        with heartbeat.lock:
            heartbeat.stop.set()
        _heartbeat.reset(token)


@contextmanager
def silenced() -> Iterator[None]:
    """Stops the heartbeat while another program writes to our output, so that no line of ours splits it."""
    if (heartbeat := _heartbeat.get()) is None:
        yield
        return
    with heartbeat.lock:
        heartbeat.silencers += 1
    try:
        yield
    finally:
        with heartbeat.lock:
            heartbeat.silencers -= 1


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


def write(text: str, is_step: bool = False) -> None:
    """Passes a child's own output on, unchanged. The heartbeat repeats the last text that `is_step`."""
    if not (text and (output := stream())):
        return
    heartbeat = _heartbeat.get()
    with heartbeat.lock if heartbeat else nullcontext():
        output.write(printable(text, output))
        output.flush()
        if heartbeat:
            heartbeat.note(text, is_step)


def say(message: str) -> None:
    write(plain(message) + "\n", is_step=not message.startswith(("warning: ", " ")))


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
    """Shows a bar over `total` bytes on a terminal, and in a log one line and then the heartbeat's."""
    output = stream()
    if not (output and output.isatty()):
        say(f"{title} ({size(total)})" if total else title)
        heartbeat, done = _heartbeat.get(), 0

        def advance(more: int) -> None:
            nonlocal done
            if heartbeat:
                with heartbeat.lock:
                    done += more
                    heartbeat.note_progress(f"{title}, {size(done)} of {size(total)} done")

        yield advance
        return
    with _display(output) as bars:
        task = bars.add_task(title, total=total)
        yield lambda more: bars.advance(task, more)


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
