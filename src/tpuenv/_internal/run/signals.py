"""Waits for a job, and passes each signal that tpuenv gets on to the training process once."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

from tpuenv._internal.utils import process, ui

_PASSED_ON = {signal.SIGTERM: "TERM", signal.SIGHUP: "TERM", signal.SIGINT: "INT"}
_ALSO_HERE = {signal.SIGQUIT: "QUIT", signal.SIGUSR1: "USR1", signal.SIGUSR2: "USR2"}


@contextmanager
def passing_signals(send: Callable[[str], bool], *, is_here: bool = False) -> Iterator[None]:
    """Within the block, `send` gets the name of each signal, and says whether the job got it."""
    names = _PASSED_ON | _ALSO_HERE if is_here else _PASSED_ON

    def pass_on(number: int, _: FrameType | None) -> None:
        name = names[signal.Signals(number)]
        if send(name) and number != signal.SIGHUP and not is_here:
            ui.say(f"Passed SIG{name} on to the job")

    with ExitStack() as undo:
        # Python lets only the main thread handle signals.
        if threading.current_thread() is threading.main_thread():
            for number in names:
                # A signal that is ignored, as nohup does to SIGHUP, stays ignored.
                if signal.getsignal(number) != signal.SIG_IGN:
                    earlier = signal.signal(number, pass_on)
                    undo.callback(signal.signal, number, earlier)
        yield


def wait_for_job(
    command: Sequence[str],
    send: Callable[[int, str], bool],
    *,
    terminal: bool,
    stdout: int | None,
    env: Mapping[str, str] | None = None,
) -> int:
    """Runs an engine's command, and gives the job's exit status. `send` gets its pid and a signal's name.

    Without a terminal, the engine is kept out of our process group, or it would get each signal as well.
    """
    with (
        process.started(command, env=env, stdout=stdout, start_new_session=not terminal) as child,
        passing_signals(lambda name: send(child.pid, name), is_here=True),
    ):
        status = child.wait()
    # A shell reports death by a signal as 128 plus its number.
    return status if status >= 0 else 128 - status


def to_container(kill: Sequence[str], client: int) -> bool:
    """Runs the engine's `kill`. If the job hasn't started or can't be reached, this ends its client."""
    if process.run(kill, check=False).returncode == 0:
        return True
    _terminate(client)
    return False


def to_sandbox(bubblewrap: int, name: str) -> bool:
    """Signals every process of the job. They descend from bubblewrap's one child, which is their init."""
    # Most jobs get no signal, and shouldn't wait for this import.
    import psutil

    job: list[psutil.Process] = []
    with suppress(psutil.Error):
        job = [one for init in psutil.Process(bubblewrap).children() for one in init.children(recursive=True)]
    for one in job:
        with suppress(psutil.Error):
            one.send_signal(signal.Signals[f"SIG{name}"])
    if not job:
        _terminate(bubblewrap)
    return bool(job)


def _terminate(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
