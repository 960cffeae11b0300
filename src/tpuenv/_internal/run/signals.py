"""Staying with a running job, so that a signal to tpuenv reaches the training process once."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType

from tpuenv._internal.utils import process, ui

Signaller = Callable[[str], Sequence[str]]
"""The command that sends the named signal to the job."""
_PASSED_ON = {signal.SIGTERM: "TERM", signal.SIGHUP: "TERM", signal.SIGINT: "INT"}


@contextmanager
def passing_signals(send: Callable[[str], bool]) -> Iterator[None]:
    """Within the block, `send` gets the name of each signal, and says whether the job got it."""

    def pass_on(number: int, _: FrameType | None) -> None:
        name = _PASSED_ON[signal.Signals(number)]
        if send(name) and number != signal.SIGHUP:
            ui.say(f"Passed SIG{name} on to the job")

    with ExitStack() as undo:
        # Python lets only the main thread handle signals.
        if threading.current_thread() is threading.main_thread():
            for number in _PASSED_ON:
                # A signal that is ignored, as nohup does to SIGHUP, stays ignored.
                if signal.getsignal(number) != signal.SIG_IGN:
                    earlier = signal.signal(number, pass_on)
                    undo.callback(signal.signal, number, earlier)
        yield


def attend(command: Sequence[str], signaller: Signaller, *, terminal: bool, stdout: int | None) -> int:
    """Runs the job's client, and gives the job's exit status.

    Without a terminal, the client is kept out of our process group, or it would get each signal as well.
    """
    with process.started(command, stdout=stdout, start_new_session=not terminal) as child:

        def send(name: str) -> bool:
            if process.run(signaller(name), check=False).returncode == 0:
                return True
            # The job hasn't started, or can't be reached.
            child.terminate()
            return False

        with passing_signals(send):
            return as_a_shell_reports(child.wait())


def as_a_shell_reports(status: int) -> int:
    """Death by a signal is 128 plus its number."""
    return status if status >= 0 else 128 - status
