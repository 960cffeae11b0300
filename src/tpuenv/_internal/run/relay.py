"""Passes a slice's output on, with each line once however often a worker sends it.

A worker can't know what got through before its connection dropped, so it sends its whole log again. Each
line comes as the record `RUN:CONTAINER:NUMBER:TEXT`. The last record is `RUN:ended:STATUS:`, or
`RUN:gone:0:` from a worker whose Docker no longer has the job.
"""

import os
import re
import selectors
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from tpuenv._internal.utils import parallel, process, ui

_CHUNK = 1 << 16
_LONGEST_LINE = 1 << 20
"""A longer line is passed on in pieces, and so may be repeated."""


class Stream:
    """Standard output or standard error, of all the workers behind one gcloud."""

    def __init__(self, run_id: str) -> None:
        self._record = re.compile(run_id.encode() + rb":(\w*):(\d+):")
        self._pending = b""
        self._first_lines: dict[bytes, bytes] = {}
        self._last_numbers: dict[bytes, int] = {}
        self.new_lines = 0
        self.statuses: list[int] = []
        self.is_gone = False

    def feed(self, chunk: bytes) -> bytes:
        """Gives what is to be shown of this chunk. An empty chunk ends a connection."""
        text = self._pending + chunk
        end = text.rfind(b"\n") + 1
        if not chunk or len(text) - end > _LONGEST_LINE:
            end = len(text)
        self._pending = text[end:]
        # Text outside a record is gcloud's own, or the rest of a line that another worker interrupted.
        before, *parts = self._record.split(text[:end])
        shown = [before]
        for source, number, rest in zip(parts[0::3], parts[1::3], parts[2::3], strict=True):
            line, newline, after = rest.partition(b"\n")
            if source == b"ended":
                self.statuses.append(int(number))
            elif source == b"gone":
                self.is_gone = True
            elif not newline or self._is_new(source, int(number), line):
                shown.append(line + newline)
            shown.append(after)
        return b"".join(shown)

    def _is_new(self, container: bytes, number: int, line: bytes) -> bool:
        # A log that Docker has rotated is numbered afresh.
        if number == 1 and self._first_lines.get(container) != line:
            self._first_lines[container] = line
            self._last_numbers[container] = 0
        if number <= self._last_numbers.get(container, 0):
            return False
        self._last_numbers[container] = number
        self.new_lines += 1
        return True


class Relay:
    def __init__(self, run_id: str, stdout: int) -> None:
        self.out, self.err = Stream(run_id), Stream(run_id)
        self._stdout = stdout

    @property
    def new_lines(self) -> int:
        return self.out.new_lines + self.err.new_lines

    def run(self, command: Sequence[str]) -> int:
        """Runs gcloud, and gives its exit status. It is kept out of our process group, away from Ctrl-C."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with (
            process.started(command, grace=0, start_new_session=True, **pipes) as child,
            selectors.DefaultSelector() as selector,
            ui.silenced(),
        ):
            assert child.stdout and child.stderr
            selector.register(child.stdout, selectors.EVENT_READ, (self.out, self._stdout))
            selector.register(child.stderr, selectors.EVENT_READ, (self.err, process.STDERR))
            while selector.get_map():
                parallel.checkpoint()
                has_ended = child.poll() is not None
                ready = selector.select(parallel.POLL)
                # A shared ssh connection or IAP's tunnel may hold the pipes open after gcloud has ended.
                if has_ended and not ready:
                    break
                for key, _ in ready:
                    stream, descriptor = key.data
                    if chunk := os.read(key.fd, _CHUNK):
                        _write(descriptor, stream.feed(chunk))
                    else:
                        selector.unregister(key.fileobj)
            _write(self._stdout, self.out.feed(b""))
            _write(process.STDERR, self.err.feed(b""))
            return child.wait()


def _write(descriptor: int, data: bytes) -> None:
    # The job's status is still wanted when nobody reads its output any more.
    with suppress(OSError), open(descriptor, "wb", closefd=False) as output:
        output.write(data)
