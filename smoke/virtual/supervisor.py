"""Running a command on the virtual TPU, and ending it when there is no more to learn."""

from __future__ import annotations

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from . import chips, hardware, journal, report, stage
from .history import Ending, History, How
from .hooks import STACK_SIGNAL

_POLL_SECONDS = 0.05
_FIRST_PROGRESS_SECONDS, _PROGRESS_SECONDS = 5, 15
_WORKER_SECONDS = 30
_KEPT_OUTPUT = 16_000


def main(text: str) -> None:
    """Serves a request of tpuenv's. The report goes to standard output, and all else to standard error."""
    request = json.loads(text)
    if "chips" in request:
        chips.write(stage.accelerator_of(request), Path(request["chips"]))
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A framework's core dump runs to gigabytes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryDirectory(prefix="tpuenv-rehearsal-") as folder:
        prepared = stage.prepare(Path(folder), request)
        env = stage.environment(prepared, os.environ, request["env"]) | {"PYTHONUNBUFFERED": "1"}
        if not request["is_followed"]:
            # The smoke suite has deadlines and a report of its own.
            sys.exit(subprocess.call(request["command"], env=env))
        try:
            found = rehearse(prepared, request["command"], env, request["timeout"], request["patience"])
            print(json.dumps(found))
        except KeyboardInterrupt:
            sys.exit(130)


def rehearse(
    prepared: stage.Stage, command: Sequence[str], env: Mapping[str, str], timeout: float, patience: float
) -> dict[str, Any]:
    """`patience` is the seconds for which the command may only repeat itself."""
    limit = hardware.generation(prepared.accelerator).usable_bytes
    start, history, output = time.monotonic(), History(limit), bytearray()
    try:
        child = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        ending = Ending("not-started", None, 0.0, f"{command[0]} can't be started: {error.strerror}.")
        return report.make(history, ending, prepared)
    relay = threading.Thread(target=_relay, args=(child.stdout, output), daemon=True)
    relay.start()
    reader = journal.Reader(prepared.folder)
    try:
        how = _follow(child.pid, reader, history, start + timeout, patience)
        stack = _stacks(prepared, history, child.pid) if how == "timeout" else ""
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    status = child.wait()
    # A descendant that left the group may keep the pipe open for ever.
    relay.join(1)
    if how == "exited":
        for event in reader.news():
            history.add(event, time.monotonic())
    seconds = time.monotonic() - start
    ending = Ending(how, status if how == "exited" else None, seconds, output.decode(errors="replace"), stack)
    return report.make(history, ending, prepared)


def _relay(pipe: IO[bytes], tail: bytearray) -> None:
    while chunk := os.read(pipe.fileno(), 1 << 16):
        sys.stderr.buffer.write(chunk)
        sys.stderr.buffer.flush()
        tail += chunk
        del tail[:-_KEPT_OUTPUT]


def _follow(pid: int, reader: journal.Reader, history: History, deadline: float, patience: float) -> How:
    said_at = 0.0
    # WNOWAIT leaves the child unreaped, so its id can't pass to a stranger before its group is killed.
    while os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
        time.sleep(_POLL_SECONDS)
        now = time.monotonic()
        for event in reader.news():
            history.add(event, now)
        if now > deadline:
            return "timeout"
        # Time counts up to the last run, since work on the host after a short loop is no repetition.
        if history.is_looping and history.repeated_at - history.news_at >= patience:
            return "repeating"
        # The other workers would wait for a failed one for ever.
        failed = [event for process, event in history.standing.items() if process in history.workers]
        if failed and now - failed[0]["at"] > _WORKER_SECONDS:
            return "worker-failed"
        compiling = next(iter(history.compiling.values()), None)
        if (
            compiling
            and now - compiling["at"] > _FIRST_PROGRESS_SECONDS
            and now - said_at > _PROGRESS_SECONDS
        ):
            said_at = now
            where = f" ({compiling['line']})" if compiling["line"] else ""
            progress = f"Compiling {compiling['name']}{where}: {now - compiling['at']:.0f} s so far"
            print(f"tpuenv: {progress}", file=sys.stderr, flush=True)
    return "exited"


def _stacks(prepared: stage.Stage, history: History, pid: int) -> str:
    """Asks the process that is compiling, or else the command itself, where it is."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(next(iter(history.compiling), pid), STACK_SIGNAL)
    time.sleep(0.3)
    path = prepared.folder / "stacks.txt"
    return path.read_text(errors="replace") if path.exists() else ""
