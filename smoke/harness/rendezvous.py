"""Keeps the workers of a slice in step, and finds out which are missing.

libtpu waits silently for a missing host, which looks like a hang of the image. So each worker stays
connected to worker 0 through the whole run, and answers a roll call before and after each check on the TPU.
Every message is one line of JSON.
"""

from __future__ import annotations

import json
import select
import socket
import time
from contextlib import suppress
from typing import Any

from ..judging import causes
from .process import RunState

#: jax's own coordinator has this port, so a slice's firewall lets it through.
PORT = 8482
_GREETING = "tpuenv worker"
_ANSWER_SECONDS = 2.0
_POLL_SECONDS = 0.1
_LONGEST_LINE = 1 << 16
# A host that is preempted closes no connection. With these options, the kernel notices within a minute.
_KEEPALIVE = (
    (socket.SOL_SOCKET, "SO_KEEPALIVE", 1),
    (socket.IPPROTO_TCP, "TCP_KEEPIDLE", 10),
    (socket.IPPROTO_TCP, "TCP_KEEPINTVL", 5),
    (socket.IPPROTO_TCP, "TCP_USER_TIMEOUT", 60_000),
)
_BROKEN = (OSError, OverflowError, ValueError, TypeError, RecursionError)


class Meeting:
    """One worker's side. Every worker that is present gets the same answers."""

    def __init__(self, coordinator: str, workers: int, worker: int, state: RunState) -> None:
        host, _, port = coordinator.rpartition(":")
        self._address = (host.strip("[]"), int(port))
        self._workers, self._worker, self._state = workers, worker, state
        self._connections: dict[int, socket.socket] = {}
        self._never_came: list[int] | None = None

    def join(self, seconds: float) -> list[int]:
        """Lists the workers that didn't connect in time. Only the first call waits."""
        if self._never_came is None:
            # This stands if worker 0 fails to listen.
            self._never_came = [0]
            self._never_came = self._contact_coordinator(seconds) if self._worker else self._gather(seconds)
        return self._never_came

    def roll_call(self, topic: str, is_ready: bool, patience: float) -> list[int]:
        """Waits for all workers, and lists those that have left, aren't ready, or name another topic."""
        if self._worker:
            with suppress(*_BROKEN):
                _send(self._connections[0], [topic, is_ready])
                # Worker 0 may come late, and then wait as long again for another.
                return self._receive_numbers(2 * patience)
            return [0]
        end = time.monotonic() + patience
        ready = [0] if is_ready else []
        for number, connection in self._connections.items():
            with suppress(*_BROKEN):
                if self._receive(connection, end) == [topic, True]:
                    ready.append(number)
        return self._announce(ready)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def _gather(self, seconds: float) -> list[int]:
        end = time.monotonic() + seconds
        # The port is freed before anyone is answered, because each worker's jax connects to it next.
        with self._listen() as server:
            while len(self._connections) < self._workers - 1 and self._has_input(server, end):
                with suppress(OSError):
                    self._admit(server.accept()[0])
        return self._announce([0, *self._connections])

    def _listen(self) -> socket.socket:
        host, port = self._address
        try:
            if host.startswith("127."):
                return socket.create_server((host, port), backlog=self._workers)
            # A host's own name may stand for an address that the others can't reach, so we take every one.
            has_ipv6 = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
            return socket.create_server(
                ("", port), family=family, backlog=self._workers, dualstack_ipv6=has_ipv6
            )
        except (OSError, OverflowError) as error:
            message = f"Worker 0 can't listen at {host}:{port}: {error}."
            raise causes.no_verdict(message, "End the job that has that port, and start again.") from None

    def _admit(self, connection: socket.socket) -> None:
        """Keeps the connection if it is a worker's. A worker that was restarted replaces its old one."""
        with suppress(*_BROKEN):
            greeting, number = self._receive(connection, time.monotonic() + _ANSWER_SECONDS)
            if greeting == _GREETING and number in range(1, self._workers):
                _keep_alive(connection)
                if number in self._connections:
                    self._connections[number].close()
                self._connections[number] = connection
                return
        connection.close()

    def _announce(self, present: list[int]) -> list[int]:
        absent = sorted(set(range(self._workers)) - set(present))
        for connection in self._connections.values():
            with suppress(OSError):
                _send(connection, absent)
        return absent

    def _contact_coordinator(self, seconds: float) -> list[int]:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._stop_if_asked()
            with suppress(*_BROKEN):
                connection = self._connections[0] = socket.create_connection(self._address, _ANSWER_SECONDS)
                _keep_alive(connection)
                _send(connection, [_GREETING, self._worker])
                # Worker 0 answers by its own deadline, which may be later than ours.
                return self._receive_numbers(seconds + _ANSWER_SECONDS)
            self.close()
            time.sleep(_POLL_SECONDS)
        return [0]

    def _receive_numbers(self, seconds: float) -> list[int]:
        return [int(number) for number in self._receive(self._connections[0], time.monotonic() + seconds)]

    def _receive(self, connection: socket.socket, end: float) -> Any:
        line = b""
        while not line.endswith(b"\n"):
            piece = connection.recv(_LONGEST_LINE) if self._has_input(connection, end) else b""
            if not piece or len(line) > _LONGEST_LINE:
                # A late answer must not be taken for that to the next roll call.
                connection.close()
                raise ConnectionError("The worker gave no answer.")
            line += piece
        return json.loads(line)

    def _has_input(self, source: socket.socket, end: float) -> bool:
        while not select.select([source], [], [], _POLL_SECONDS)[0]:
            self._stop_if_asked()
            if time.monotonic() > end:
                return False
        return True

    def _stop_if_asked(self) -> None:
        if self._state.is_stopping:
            raise KeyboardInterrupt


def _send(connection: socket.socket, message: object) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n")


def _keep_alive(connection: socket.socket) -> None:
    for level, name, value in _KEEPALIVE:
        # Some sandboxes' kernels lack an option, and there the roll call's own deadline has to do.
        with suppress(OSError, AttributeError):
            connection.setsockopt(level, getattr(socket, name), value)
