"""Private services on loopback. `python -m ci.services COMMAND` runs a command beside a Docker engine."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

START_SECONDS = 60


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def daemon(command: Sequence[str], address: str | tuple[str, int]) -> Iterator[None]:
    """Runs `command` from when `address` takes connections until the block ends."""
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as child:
        try:
            end = time.monotonic() + START_SECONDS
            while not _listens(address):
                if child.poll() is not None or time.monotonic() > end:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} didn't start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.02)
            yield
        finally:
            child.terminate()


def _listens(address: str | tuple[str, int]) -> bool:
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as probe:
        return probe.connect_ex(address) == 0


@contextmanager
def docker_engine() -> Iterator[str]:
    """Gives its DOCKER_HOST. It needs root, has no bridge, and changes nothing in the host's network."""
    with tempfile.TemporaryDirectory(prefix="engine-", ignore_cleanup_errors=True) as folder:
        command = [
            "dockerd",
            f"--data-root={folder}/root",
            f"--exec-root={folder}/exec",
            f"--pidfile={folder}/pid",
            f"--host=unix://{folder}/socket",
            "--bridge=none",
            "--iptables=false",
            "--ip-forward=false",
            "--ip-masq=false",
        ]
        try:
            with daemon(command, f"{folder}/socket"):
                yield f"unix://{folder}/socket"
        finally:
            # A container on the host's network leaves this mount, which would keep the folder from going.
            subprocess.run(["umount", f"{folder}/exec/netns/default"], capture_output=True)


@contextmanager
def registry(settings: Mapping[str, Any] | None = None) -> Iterator[str]:
    """An empty `docker-registry`. Gives its host and port."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="registry-") as folder:
        own = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": folder}},
            "http": {"addr": f"127.0.0.1:{port}"},
        }
        Path(folder, "config.yml").write_text(json.dumps(own | dict(settings or {})))
        with daemon(["docker-registry", "serve", f"{folder}/config.yml"], ("127.0.0.1", port)):
            yield f"127.0.0.1:{port}"


if __name__ == "__main__":
    with docker_engine() as host:
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"DOCKER_HOST": host}))
