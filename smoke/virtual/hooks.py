"""Runs as each Python process of a rehearsal starts. It adapts each framework to being alone on the slice."""

from __future__ import annotations

import atexit
import faulthandler
import functools
import os
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from ..model.machine import Machine
from . import chips, host_operations, journal, redirect
from .callers import Callers
from .stage import LIBRARY, Stage, load

#: The supervisor asks for a process's stack with this signal, which programs don't use.
STACK_SIGNAL = signal.SIGRTMAX - 3


def install(folder: str) -> None:
    stage = load(Path(folder))
    made_up = Machine(stage.root)
    # A real chip's node is a device, and a made-up one is a plain file.
    if not all(map(os.path.isfile, made_up.nodes())):
        redirect.install(stage.root)
    stacks = os.open(stage.folder / "stacks.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(STACK_SIGNAL, stacks)
    sys.excepthook = functools.partial(_note_exception, stage, sys.excepthook)
    # This is about this machine, and not about the user's program or the TPU that it is meant for.
    warnings.filterwarnings("ignore", "Transparent hugepages")
    changes: dict[str, Callable[[Stage, Any], None]] = {
        "jax._src.distributed": _jax_joins_itself,
        "libtpu": _keep_our_library,
        "torch_xla": _torch_xla,
    }
    sys.meta_path.insert(0, _AfterImport(stage, changes))
    # The folder comes last, so an installed package is found before its stand-in.
    sys.path.append(str(Path(__file__).with_name("stand_ins")))


class _AfterImport:
    """Finds no module itself, but changes some as soon as they have run."""

    def __init__(self, stage: Stage, changes: dict[str, Callable[[Stage, Any], None]]) -> None:
        self._stage, self._changes = stage, changes

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name not in self._changes:
            return None
        answers = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, answers), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_change(module: ModuleType) -> None:
                run(module)
                self._changes[name](self._stage, module)

            spec.loader.exec_module = run_and_change  # type: ignore[method-assign]
        return spec


def _keep_our_library(stage: Stage, libtpu: Any) -> None:
    """Importing the package can set this variable to its own library, which would look for real chips."""
    os.environ["TPU_LIBRARY_PATH"] = str(LIBRARY)
    # TorchTPU asks the package to set it again, just before it opens the library.
    libtpu.configure_library_path = lambda: None


def _jax_joins_itself(stage: Stage, distributed: Any) -> None:
    """One process has the whole slice, so `jax.distributed.initialize` must wait for no other."""
    initialise = distributed.State.initialize

    def alone(state: Any, *_: Any, **__: Any) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        initialise(
            state, address, 1, 0, cluster_detection_method="deactivate", coordinator_bind_address=address
        )

    distributed.State.initialize = alone


def _torch_xla(stage: Stage, torch_xla: Any) -> None:
    # torch_xla runs programs on a thread of its own, and elsewhere waits for them while it holds the
    # interpreter's lock, which our client needs. So each program ends before the call that started it does.
    native = torch_xla._XLAC
    for name in ("_xla_step_marker", "_xla_sync_multi", "_xla_sync_live_tensors", "_run_cached_graph"):
        setattr(native, name, _waiting(getattr(native, name), native))

    if stage.accelerator.hosts > 1 and len(chips.on_host(stage.accelerator)) > 1:
        # This way of gathering needs each worker's own program, and the other hosts have none.
        model = torch_xla.core.xla_model
        model._all_gather_using_all_reduce = lambda value, dim=0, groups=None, pin_layout=True: (
            model.all_gather(value, dim, groups, pin_layout=False)
        )
    atexit.register(host_operations.note, journal.Writer(stage.folder), "")


def _waiting(start: Callable[..., Any], native: Any) -> Callable[..., Any]:
    def started_and_ended(*arguments: Any, **options: Any) -> Any:
        result = start(*arguments, **options)
        # On v2 and v3 each device has a thread, and the other's program may be waiting for this one's next.
        is_one_of_several = threading.current_thread() is not threading.main_thread()
        own = native._xla_real_devices([native._xla_get_default_device()]) if is_one_of_several else []
        native._xla_wait_device_ops(own)
        return result

    return started_and_ended


def _note_exception(
    stage: Stage,
    show: Callable[..., Any],
    kind: type[BaseException],
    error: BaseException,
    trace: TracebackType | None,
) -> None:
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(trace)]
    journal.Writer(stage.folder).note(
        "exception",
        message=f"{kind.__name__}: {error}"[:4000],
        line=Callers(stage.start).line(reversed(frames)),
    )
    show(kind, error, trace)
