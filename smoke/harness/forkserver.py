"""Lets checks share one import of a framework.

The probe that checks the import then starts a fork server, and later probes are forks of that server. The
server's own code is in `probes.forkserver`. It ends when its socket is closed.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

_ANSWER_SECONDS = 10
_LONGEST_NUMBER = 32


class NoServer(Exception):
    """No probe has started the fork server, or it has ended."""


def _pair() -> tuple[socket.socket, socket.socket]:
    """Gives two ends that keep messages apart, and where each notices that the other has closed."""
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class Forked:
    """A probe that a fork server has started."""

    def __init__(self, requests: socket.socket, folder: Path, output: int) -> None:
        self._socket, theirs = _pair()
        self._socket.settimeout(_ANSWER_SECONDS)
        try:
            with theirs:
                socket.send_fds(requests, [os.fsencode(folder)], [output, theirs.fileno()])
            self.pid = int(self._socket.recv(_LONGEST_NUMBER))
        except (OSError, ValueError):
            self._socket.close()
            raise NoServer from None

    def has_exited(self) -> bool:
        return bool(select.select([self._socket], [], [], 0)[0])

    def reap(self) -> int:
        with self._socket, contextlib.suppress(OSError, ValueError):
            return int(self._socket.recv(_LONGEST_NUMBER))
        # The status was lost with the probe's parent, or the probe is stuck where not even SIGKILL arrives.
        return -signal.SIGKILL


class ForkServers:
    """One run's fork servers, by the module that each has imported."""

    def __init__(self) -> None:
        self._requests: dict[str, socket.socket] = {}

    def fork(self, module: str, folder: Path, output: int) -> Forked:
        if module not in self._requests:
            raise NoServer
        return Forked(self._requests[module], folder, output)

    @contextlib.contextmanager
    def starting(self, module: str) -> Iterator[int]:
        """Gives the socket on which a fresh probe starts a server. It is used once the block has ended."""
        ours, theirs = _pair()
        with theirs:
            try:
                yield theirs.fileno()
            finally:
                self._requests[module] = ours

    def close(self) -> None:
        for requests in self._requests.values():
            requests.close()
