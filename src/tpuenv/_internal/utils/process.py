"""The one helper that runs child processes: quiet on success, output replayed on failure."""

import atexit
import math
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

from tpuenv._internal.utils import parallel, ui
from tpuenv._internal.utils.logins import redact
from tpuenv.errors import NotStartedError, OutsideError

T = TypeVar("T")
KEPT_OUTPUT = 1 << 14
GRACE = 0.5
"""After Ctrl-C, a long job has this many seconds to stop by itself."""
STDERR = 2
"""Given as a child's `stdout`, this sends its output to our standard error, away from the result."""
# A new namespace's loopback is down. This script brings it up (SIOCSIFFLAGS with IFF_UP), and then becomes
# the command.
_WITH_LOOPBACK = """
import fcntl, os, socket, struct, sys
with socket.socket() as handle:
    fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 1))
try:
    os.execvp(sys.argv[1], sys.argv[1:])
except OSError as error:
    print(f"{sys.argv[1]}: {error.strerror}", file=sys.stderr)
    sys.exit(127)
"""
_running: "set[subprocess.Popen[bytes]]" = set()


def tail(output: bytes, lines: int = 30) -> str:
    return redact("\n".join(output.decode(errors="replace").strip().splitlines()[-lines:]))


@contextmanager
def started(
    command: Sequence[str | Path], *, grace: float = 0, **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts a child, with `options` as `Popen` takes them. Every child of tpuenv starts here.

    A child that still runs when the block ends has `grace` seconds to stop. It is then killed, with
    all that it has started.
    """
    try:
        child = subprocess.Popen(command, **options)
    except OSError as error:
        raise NotStartedError(f"{Path(command[0]).name} can't be started: {error.strerror}.") from None
    # A child that shares our standard error, as the user's program does, has that stream to itself.
    with child, ui.silenced() if options.get("stderr") is None else nullcontext():
        try:
            _running.add(child)
            yield child
        finally:
            if child.poll() is None:
                _end(child, grace)
            _running.discard(child)


@atexit.register
def _end_all() -> None:
    """Ends the children of the workers that Ctrl-C left behind, which get no chance to do so."""
    for child in list(_running):
        if child.poll() is None:
            _end(child, 0)


def _end(child: "subprocess.Popen[bytes]", grace: float) -> None:
    import psutil

    # The descendants are listed first, since nothing links them to the child once it has ended.
    descendants = []
    with suppress(psutil.Error):
        descendants = psutil.Process(child.pid).children(recursive=True)
    try:
        if grace:
            # What runs under sudo may not be ours to signal.
            with suppress(subprocess.TimeoutExpired, PermissionError):
                child.terminate()
                child.wait(grace)
    finally:
        with suppress(PermissionError):
            child.kill()
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()


def _within(seconds: float, waiting: Callable[..., T]) -> T | None:
    """Calls a child's `wait` or `communicate` in short turns, so that a pool can stop it between them.

    It gives None if the child still runs after `seconds`.
    """
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        parallel.checkpoint()
        with suppress(subprocess.TimeoutExpired):
            return waiting(timeout=parallel.POLL)
    return None


@contextmanager
def _holding(data: bytes) -> Iterator[IO[bytes]]:
    """Gives a file with this content. `communicate` stops feeding a pipe after its first timeout."""
    with tempfile.TemporaryFile() if data else open(os.devnull, "r+b") as stream:
        stream.write(data)
        stream.seek(0)
        yield stream


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: bytes | IO[bytes] = b"",
    stdout: int | IO[bytes] = subprocess.PIPE,
    timeout: float | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[bytes]:
    """Runs a short command to its end. With `check`, a failure is an error that quotes its output."""
    name = Path(command[0]).name
    with ExitStack() as stack:
        if isinstance(stdin, bytes):
            stdin = stack.enter_context(_holding(stdin))
        streams: dict[str, Any] = {"stdin": stdin, "stdout": stdout, "stderr": subprocess.PIPE}
        child = stack.enter_context(started(command, env=env, cwd=cwd, **streams))
        if (answer := _within(timeout or math.inf, child.communicate)) is None:
            raise OutsideError(f"{name} gave no answer in {timeout:g} s.")
    output, errors = answer
    if check and child.returncode:
        raise OutsideError(f"{name} ended with status {child.returncode}:\n{tail(errors or output or b'')}")
    return subprocess.CompletedProcess(command, child.returncode, output, errors)


@cache
def without_network() -> list[str]:
    """Gives the arguments to put before a command to take its network away.

    There are none where the system forbids namespaces.
    """
    if unshare := shutil.which("unshare"):
        for command in ([unshare, "--net"], [unshare, "--map-root-user", "--net"]):
            if run([*command, "true"], check=False).returncode == 0:
                return [*command, sys.executable, "-ISc", _WITH_LOOPBACK]
    return []


def with_deadline(
    command: Sequence[str | Path], env: Mapping[str, str], seconds: float, cwd: str | None = None
) -> tuple[int | None, str]:
    """Gives the command's status, or None if it ran out of time, and the end of its output.

    Whatever the command started is killed with it.
    """
    with tempfile.TemporaryFile() as log:
        with started(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as child:
            try:
                status = _within(seconds, child.wait)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
        log.seek(max(0, log.seek(0, os.SEEK_END) - KEPT_OUTPUT))
        return status, log.read().decode(errors="replace")


@dataclass
class Outcome:
    """How a program ended whose standard error was shown as it ran."""

    status: int = 0
    stdout: bytes = b""
    stderr: bytes = b""
    """The last `KEPT_OUTPUT` bytes."""

    def show(self, chunk: bytes) -> None:
        self.stderr = (self.stderr + chunk)[-KEPT_OUTPUT:]
        ui.write(chunk.decode(errors="replace"))


def _as_it_comes(pipe: IO[bytes] | None) -> Iterator[bytes]:
    while pipe:
        parallel.checkpoint()
        if select.select([pipe], [], [], parallel.POLL)[0]:
            if not (chunk := pipe.read(KEPT_OUTPUT)):
                return
            yield chunk


def watch(
    command: Sequence[str | Path], env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Outcome:
    """Runs a long job, and shows its standard error as it comes. Ctrl-C gives it a moment to stop."""
    outcome = Outcome()
    with tempfile.TemporaryFile() as stdout:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": subprocess.PIPE}
        with started(command, grace=GRACE, env=env, cwd=cwd, bufsize=0, **streams) as child:
            for chunk in _as_it_comes(child.stderr):
                outcome.show(chunk)
            _within(math.inf, child.wait)
            outcome.status = child.returncode
        stdout.seek(0)
        outcome.stdout = stdout.read()
    return outcome
