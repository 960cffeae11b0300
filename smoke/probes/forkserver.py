"""The fork server: a process that has imported a framework, and forks the later probes that need it.

Its client is `harness.forkserver`. For each probe, the client sends a folder and two descriptors: the pipe
for the output, and a socket on which it learns first the probe's process id and then its exit status.
"""

from __future__ import annotations

import os
import signal
import socket

_LONGEST_PATH = 4096


def start(descriptor: int) -> str | None:
    """Returns None to its caller, and returns again in each forked probe, with that probe's folder."""
    with socket.socket(fileno=descriptor) as requests:
        if os.fork():
            return None
        # The server must outlive the first probe's process group, and must not hold its output open.
        os.setsid()
        _send_output_to(os.open(os.devnull, os.O_WRONLY))
        handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while True:
            folder, descriptors, _, _ = socket.recv_fds(requests, _LONGEST_PATH, 2)
            if not folder:
                os._exit(0)
            if not os.fork():
                break
            for received in descriptors:
                os.close(received)
    signal.signal(signal.SIGCHLD, handler)
    _fork_probe(*descriptors)
    return os.fsdecode(folder)


def _fork_probe(output: int, descriptor: int) -> None:
    """Returns only in the probe. Its parent stays to report the exit status, as only a parent can."""
    with socket.socket(fileno=descriptor) as client:
        probe = os.fork()
        if not probe:
            os.setsid()
            _send_output_to(output)
            client.send(b"%d" % os.getpid())
            return
        try:
            os.close(output)
            # The probe stays unreaped, and so keeps its id, until the harness has signalled its group.
            ended = os.waitid(os.P_PID, probe, os.WEXITED | os.WNOWAIT)
            assert ended
            client.send(b"%d" % (ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status))
            client.recv(1)
            os.waitpid(probe, 0)
        finally:
            os._exit(0)


def _send_output_to(descriptor: int) -> None:
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)
