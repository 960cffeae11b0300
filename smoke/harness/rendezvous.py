"""Finds the missing workers of a slice. jax would only time out, so they first meet on its port."""

from __future__ import annotations

import contextlib
import json
import socket
import time

from ..model.report import NotPassed

_GREETING = b"tpuenv worker "
_ANSWER_SECONDS = 2.0


def missing(coordinator: str, workers: int, worker: int, seconds: float) -> list[int]:
    """Lists the workers that didn't connect in time. All that connected get the same answer."""
    host, _, port = coordinator.rpartition(":")
    end = time.monotonic() + seconds
    if worker:
        return _contact_coordinator((host.strip("[]"), int(port)), worker, end)
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        # A host's own name may stand for an address that the others can't reach, so we listen on every
        # address, unless the coordinator is on loopback.
        own = host if host == address[0] and host.startswith("127.") else ""
        server = socket.create_server((own, int(port)), family=family, backlog=workers)
    except (OSError, OverflowError) as error:
        raise NotPassed(f"Worker 0 can't listen at {coordinator}: {error}.") from None
    return _wait_for_workers(server, workers, end)


def _wait_for_workers(server: socket.socket, workers: int, end: float) -> list[int]:
    absent = set(range(1, workers))
    present: list[socket.socket] = []
    with contextlib.ExitStack() as connections:
        # The port is freed before anyone is answered, because each worker's jax connects to it next.
        with server:
            while absent and (left := end - time.monotonic()) > 0:
                server.settimeout(left)
                with contextlib.suppress(OSError, ValueError):
                    peer = connections.enter_context(server.accept()[0])
                    peer.settimeout(_ANSWER_SECONDS)
                    absent.discard(int(peer.recv(64).removeprefix(_GREETING)))
                    present.append(peer)
        for peer in present:
            with contextlib.suppress(OSError):
                peer.sendall(json.dumps(sorted(absent)).encode())
    return sorted(absent)


def _contact_coordinator(address: tuple[str, int], worker: int, end: float) -> list[int]:
    patience = end - time.monotonic() + _ANSWER_SECONDS
    while (left := end - time.monotonic()) > 0:
        with contextlib.suppress(OSError, OverflowError, ValueError, TypeError):  # noqa: SIM117
            with socket.create_connection(address, left) as connection, connection.makefile("rb") as answer:
                # Worker 0 answers by its own deadline, which may be later than ours.
                connection.settimeout(patience)
                connection.sendall(_GREETING + str(worker).encode())
                return [int(number) for number in json.loads(answer.read(1 << 16))]
        time.sleep(0.1)
    return [0]
