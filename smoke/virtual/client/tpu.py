"""The state of the client in one process: its devices and their memories, and its helpers."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .. import chips, hardware, journal
from ..callers import Callers
from ..compilers.cached import Compiler
from ..stage import Stage
from . import native
from .ledger import Account, Ledger
from .values import Evaluator

MEMORY_KINDS = ("device", "pinned_host", "unpinned_host")
#: Everything is done by the time that its function returns, so one event serves for all.
DONE = native.handle("an event that is ready")
Handler = TypeVar("Handler", bound=Callable[["Tpu", Any], None])
HANDLERS: dict[str, Callable[[Tpu, Any], None]] = {}


def serves(*names: str) -> Callable[[Handler], Handler]:
    """Marks the function that stands in for these PJRT functions."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


@dataclass(eq=False)
class Device:
    id: int
    place: hardware.Place
    process: int
    #: Its number among this process's devices, or -1 if it is another's.
    local_id: int
    handle: int = 0
    memories: list[Memory] = field(default_factory=list)
    account: Account = field(default_factory=Account)


@dataclass(eq=False)
class Memory:
    device: Device
    kind: str
    handle: int = 0

    @property
    def account(self) -> Account | None:
        """Nothing is counted in the host's memory."""
        return self.device.account if self.kind == "device" else None


class Tpu:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.handle = stage, native.handle(self)
        self.generation = hardware.generation(stage.accelerator)
        self.journal = journal.Writer(stage.folder)
        self.callers = Callers(stage.start)
        self.compiler = Compiler(stage)
        self.ledger = Ledger(self.generation.usable_bytes, self.journal)
        self.devices: list[Device] = []

    def open(self) -> None:
        """Does what would open the chips."""
        if self.devices:
            return
        self.devices = self._devices()
        self.local = [device for device in self.devices if device.local_id >= 0]
        self.by_id = {device.id: device for device in self.devices}
        self.is_worker = len(self.local) < len(self.devices)
        on_host = min(len(self.devices), self.stage.accelerator.jax_local_device_count)
        self.evaluator = Evaluator(self.stage, 1 if self.is_worker else len(self.devices), on_host)
        self.journal.note("opened", is_worker=self.is_worker)

    def _devices(self) -> list[Device]:
        """One process has the whole slice, unless its variables give it a share, as they do for a worker."""
        accelerator = self.stage.accelerator
        places = hardware.places(accelerator)
        per_chip = accelerator.jax_local_device_count // len(chips.on_host(accelerator))
        visible = os.environ.get("TPU_VISIBLE_CHIPS") or os.environ.get("TPU_VISIBLE_DEVICES")
        own = list(range(len(places)))
        if visible:
            own = [int(chip) * per_chip + core for chip in visible.split(",") for core in range(per_chip)]
        bounds = os.environ.get("TPU_PROCESS_BOUNDS", "1")
        is_alone = not visible or math.prod(map(int, bounds.split(","))) == 1
        if is_alone:
            devices = [Device(number, places[at], 0, number) for number, at in enumerate(own)]
        else:
            local_ids = {at: local_id for local_id, at in enumerate(own)}
            devices = [
                Device(at, one, at // len(own), local_ids.get(at, -1)) for at, one in enumerate(places)
            ]
        for device in devices:
            device.handle = native.handle(device)
            device.memories = [Memory(device, kind) for kind in MEMORY_KINDS]
            for memory in device.memories:
                memory.handle = native.instance(memory, _MEMORY_TABLE)
        return devices


# Newer frameworks attach their own data to a memory, through two functions in a table of its own.
_attached: dict[tuple[int, int], int] = {}
_POINTER = ctypes.c_void_p
_get = ctypes.CFUNCTYPE(_POINTER, _POINTER, _POINTER)(lambda memory, key: _attached.get((memory, key)))
_set = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER, _POINTER)(
    lambda memory, key, data, _destructor: _attached.update({(memory, key): data})
)
# The functions come after the table's size, its extensions and the size of a memory.
_MEMORY_TABLE = native.array((40, 0, 8, native.address_of(_get), native.address_of(_set)))
