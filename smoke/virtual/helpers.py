"""Helper processes, which compile and compute for the client.

They keep XLA's CPU client, and its crashes, out of the user's process. Each runs one module's function
`answer(request, parent)` for every request, and ends when the process that started it does.
"""

from __future__ import annotations

import gc
import importlib
import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from . import stage as stages
from .stage import Stage

# The program's own settings of the frameworks would change how a helper works.
_HIDDEN = ("JAX_", "XLA_", "PJRT_", "PT_XLA_", "TPU_LIBRARY_PATH", "LIBTPU_", "PYTHON", stages.VARIABLE)
_OBJECTS_PER_COLLECTION = 100_000
#: A program that calls back for longer than this is a whole training loop, which could run for days.
CALLING_SECONDS = 10.0


class Lost(Exception):
    """A helper gave no answer."""


class Helpers:
    """There is one helper, and another only while that is busy, as when a callback reads an array."""

    def __init__(self, stage: Stage, module: str, env: Mapping[str, str]) -> None:
        self._stage, self._module, self._env = stage, module, env
        self._free: list[_Helper] = []

    def ask(
        self,
        request: Callable[[set[str]], object],
        seconds: float | None,
        on_call: Callable[..., object] | None = None,
    ) -> Any:
        """`request` gets a set that stays with the chosen helper, in which to note what it has been sent."""
        helper = self._take()
        try:
            helper.connection.send(request(helper.known))
            kind, answer = helper.receive(seconds)
            computing = 0.0
            while kind in ("call", "waiting"):
                if kind == "call" and on_call:
                    helper.connection.send(on_call(*answer))
                start = time.monotonic()
                kind, answer = helper.receive(seconds)
                if kind == "call":
                    computing += time.monotonic() - start
                    if computing > CALLING_SECONDS:
                        raise Lost(f"it was still calling back after {CALLING_SECONDS:g} s")
        except BaseException:
            # The helper may still be at work, or waiting for the results of a callback that raised.
            helper.end()
            raise
        self._free.append(helper)
        if kind == "failed":
            raise Lost(answer)
        return answer

    def _take(self) -> _Helper:
        while True:
            try:
                helper = self._free.pop()
            except IndexError:
                return _Helper(self._stage, self._module, self._env)
            # A forked child inherits its parent's helpers, and must leave them alone.
            if helper.owner == os.getpid() and helper.process.poll() is None:
                return helper


class _Helper:
    def __init__(self, stage: Stage, module: str, more_env: Mapping[str, str]) -> None:
        self.connection, theirs = Pipe()
        self.known: set[str] = set()
        self.owner = os.getpid()
        env = {name: value for name, value in os.environ.items() if not name.startswith(_HIDDEN)}
        env.update(more_env, JAX_PLATFORMS="cpu", TF_CPP_MIN_LOG_LEVEL="2")
        if stage.helper_path:
            # A borrowed jaxlib is newer than the program's, which would read a named sharding as replicated.
            env["XLA_FLAGS"] = f"{env.get('XLA_FLAGS', '')} --xla_enable_hlo_sharding_v3=false"
        code = stages.calling("helpers", "serve", str(stage.folder), module, theirs.fileno())
        with theirs, open(stage.folder / "logs/helpers.txt", "ab") as log:
            self.process = subprocess.Popen(
                [*stage.helper_python, "-c", code],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
            )

    def receive(self, seconds: float | None) -> tuple[str, Any]:
        try:
            if self.connection.poll(seconds):
                answer: tuple[str, Any] = self.connection.recv()
                return answer
        except (EOFError, OSError):
            raise Lost("its process crashed, or this machine ran out of memory") from None
        raise Lost(f"it took over {seconds} s")

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


class Parent:
    """A helper's way back to the client, for a program that is running."""

    def __init__(self, stage: Stage, connection: Connection) -> None:
        self.stage, self._connection = stage, connection
        # Each device calls from a thread of its own.
        self._lock = threading.Lock()

    def call(self, *arguments: object) -> Any:
        with self._lock:
            self._connection.send(("call", arguments))
            return self._connection.recv()

    def still_waiting(self) -> None:
        """Keeps the client from taking a wait for another worker as a hang."""
        with self._lock:
            self._connection.send(("waiting", None))


def serve(folder: str, module: str, descriptor: int) -> None:
    connection = Connection(descriptor)
    parent = Parent(stages.load(Path(folder)), connection)
    if parent.stage.helper_path:
        # Borrowed packages come with no bytecode, and compiling jax's would take seconds each time.
        sys.path[:0] = parent.stage.helper_path
        sys.pycache_prefix, sys.dont_write_bytecode = str(parent.stage.cache / "bytecode"), False
    # The usual threshold would walk jax's objects many times as it is imported, and free none.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    while True:
        try:
            request = connection.recv()
        except (EOFError, OSError):
            os._exit(0)
        try:
            answer = importlib.import_module(f"{__package__}.{module}").answer(request, parent)
            connection.send(("done", answer))
        except Exception:
            connection.send(("failed", traceback.format_exc(limit=-2)[-2000:]))
