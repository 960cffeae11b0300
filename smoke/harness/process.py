"""Run one child under a deadline, and leave nothing of it behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

OUTPUT_LIMIT = 16_000
STACK_SIGNAL = signal.SIGUSR1
_STACK_SECONDS = 0.3
_INTERRUPT_SECONDS = 2.0


@dataclass(frozen=True)
class Exit:
    pid: int
    #: Negative for a signal.
    status: int
    overran: bool
    #: The end of standard output and standard error, interleaved.
    output: str


@dataclass
class RunState:
    """What the threads of one run tell each other."""

    running_checks: int = 1
    is_stopping: bool = False


class Child(Protocol):
    """A process that leads its own session."""

    pid: int

    def has_exited(self) -> bool:
        """Leaves the child unreaped, so that no other process gets its id before its group is signalled."""

    def reap(self) -> int: ...


class Fresh:
    """A new program, as a child of this process."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        folder: Path,
        output: int,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._process = subprocess.Popen(
            command,
            env=env,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=descriptors,
            start_new_session=True,
        )
        self.pid = self._process.pid

    def has_exited(self) -> bool:
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def reap(self) -> int:
        try:
            return self._process.wait(_INTERRUPT_SECONDS * 5)
        except subprocess.TimeoutExpired:
            # The child is stuck in a driver, where not even SIGKILL arrives.
            return -signal.SIGKILL


def watch(
    start: Callable[[int], Child],
    deadline: float,
    state: RunState,
    override: Callable[[], float | None] | None = None,
) -> Exit:
    """Starts a child with the descriptor for its output, and waits until it ends or is out of time.

    While `override` gives a number, that is the deadline. The clock starts again at each change.
    """
    reading, writing = os.pipe()
    tail = bytearray()
    reader = threading.Thread(target=_keep_tail, args=(reading, tail), daemon=True)
    reader.start()
    try:
        child = start(writing)
    finally:
        os.close(writing)
    try:
        overran = not _exits_within(child, deadline, state, override)
        if overran:
            os.kill(child.pid, STACK_SIGNAL)
            time.sleep(_STACK_SECONDS)
            _signal_group(child.pid, signal.SIGINT)
            _exits_within(child, _INTERRUPT_SECONDS, RunState())
    finally:
        # This also follows a clean exit, since a stray worker would hold the TPU against the next probe.
        _signal_group(child.pid, signal.SIGKILL)
        status = child.reap()
    # A descendant that left the group may keep the pipe open for ever.
    reader.join(1)
    return Exit(child.pid, status, overran, bytes(tail).decode(errors="replace"))


def _exits_within(
    child: Child, seconds: float, state: RunState, override: Callable[[], float | None] | None = None
) -> bool:
    deadline, last_override = seconds, None
    while not child.has_exited():
        if state.is_stopping:
            raise KeyboardInterrupt
        if override and (current := override()) != last_override:
            seconds, last_override = current or deadline, current
        if seconds <= 0:
            return False
        before = time.monotonic()
        time.sleep(0.01)
        # A check is charged only for its share of the machine, so that our own load trips no deadline.
        seconds -= (time.monotonic() - before) / state.running_checks
    return True


def _signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, number)


def _keep_tail(descriptor: int, tail: bytearray) -> None:
    while chunk := os.read(descriptor, 65536):
        tail += chunk
        del tail[:-OUTPUT_LIMIT]
    os.close(descriptor)
