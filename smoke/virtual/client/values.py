"""The values of arrays. A small one is computed when the host asks for it, and a large one has none.

Most values are never asked for, so a run only remembers its inputs.
"""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Union

from ...xla.shapes import ELEMENTS, Shape
from .. import journal
from ..compilers.program import Compiled, Port
from ..cpu.messages import HostCall, Job, Plan, Workers, most_elements
from ..helpers import Helpers, Lost
from ..stage import Stage

OnHost = Callable[[HostCall, list[bytes], bool], list[bytes]]
# A model has thousands of small arrays, which together must not fill the host.
_BUDGET_BYTES = 512 << 20
_ALWAYS_KEPT_BYTES = 16 << 10
_LONGEST_CHAIN = 5000
# A loop whose condition rests on a placeholder may never end.
_SECONDS = 60
_MOST_DEVICES = 1024
_ONE = {
    "float16": struct.pack("<e", 1),
    "bfloat16": struct.pack("<f", 1)[2:],
    "float32": struct.pack("<f", 1),
    "float64": struct.pack("<d", 1),
}


class Known:
    """An array's bytes, in row-major order. They aren't exact if a placeholder went into them."""

    __slots__ = ("data", "is_exact")
    held = 0

    def __init__(self, data: bytes, is_exact: bool = True) -> None:
        self.data, self.is_exact = data, is_exact
        Known.held += len(data)

    def __del__(self) -> None:
        type(self).held -= len(self.data)


class Later(NamedTuple):
    """An output that can be computed."""

    run: Run
    output: int
    device: int


Value = Union[Known, Later, None]


def is_worth_keeping(shape: Shape) -> bool:
    if shape.host_bytes <= _ALWAYS_KEPT_BYTES:
        return True
    return shape.elements <= most_elements(1) and Known.held + shape.host_bytes <= _BUDGET_BYTES


def is_small(output: Port, devices: int) -> bool:
    return output.whole.elements <= most_elements(devices)


def placeholder(shape: Shape, truth: bool = False) -> bytes:
    """A single number is 1, since programs divide by a loss or a count. Any other array is zeros."""
    name = ELEMENTS[shape.element].numpy
    if name == "bool":
        return bytes([truth]) * shape.elements
    if shape.elements == 1 and name in _ONE:
        return _ONE[name]
    if shape.elements == 1 and name.startswith(("int", "uint")):
        return (1).to_bytes(shape.item_bytes, "little")
    return bytes(shape.host_bytes)


class Run:
    def __init__(self, compiled: Compiled, inputs: list[list[Value]]) -> None:
        self.compiled = compiled
        #: By device, and then by parameter.
        self.inputs = inputs
        earlier = (value.run.depth for value in self.inputs[0] if isinstance(value, Later))
        #: How many runs that were never computed lead up to this one.
        self.depth: int = 1 + max(earlier, default=0)
        #: In a worker, which replica of the program this process runs.
        self.replica: int | None = None
        #: By output, and then by device. It is None until the run is computed.
        self.results: dict[int, list[Known]] | None = None
        #: Several threads may read its outputs at once, as they do for a checkpoint.
        self.lock = threading.RLock()

    @property
    def key(self) -> str:
        return f"{self.compiled.digest} {self.replica}"


class Evaluator:
    def __init__(self, stage: Stage, devices: int, devices_on_host: int) -> None:
        self._devices, self._devices_on_host = min(devices, _MOST_DEVICES), devices_on_host
        env = {"JAX_ENABLE_X64": "1", "JAX_NUM_CPU_DEVICES": str(self._devices)}
        self._helpers = Helpers(stage, "cpu.server", env)
        self._folder, self._journal = stage.folder, journal.Writer(stage.folder)
        self._plans: dict[str, Plan] = {}
        self._meetings: dict[int | None, int] = {}

    def start(self, run: Run, on_host: OnHost | None) -> None:
        """Computes a run at once if the host or another worker waits for it."""
        has_collectives = run.replica is not None and run.compiled.program.collectives
        meets_others = has_collectives and self._plan(run).meets_others
        if on_host or meets_others or run.depth > _LONGEST_CHAIN:
            self._evaluate(run, on_host)

    def value_of(self, value: Value, shape: Shape) -> Known | None:
        """Gives None for an array of zeros that stands in for a large one."""
        if isinstance(value, Later) and value.run.results is None and self._is_computable(value):
            self._evaluate(value.run, None)
        if isinstance(value, Known):
            return value
        if value and value.run.results and value.output in value.run.results:
            return value.run.results[value.output][value.device]
        if shape.elements > most_elements(1):
            return None
        truth = value is not None and value.output in self._plan(value.run).likely_true
        return Known(placeholder(shape, truth), is_exact=False)

    def _ask(self, run: Run, *inputs: object, on_call: Callable[..., object] | None = None) -> Any:
        """Gives None if the helper can't answer."""
        source, _, options, program = run.compiled
        taken, given = ([one.shape for one in ports] for ports in (program.parameters, program.outputs))
        job = Job(run.key, source.form, source.code, options, taken, given, run.replica)
        if job.devices > self._devices:
            return None

        def request(known: set[str]) -> object:
            is_known = job.digest in known
            known.add(job.digest)
            return job.digest if is_known else job, *inputs

        try:
            return self._helpers.ask(request, _SECONDS, on_call)
        except Lost as error:
            self._journal.note_once("not-computed", reason=str(error).strip().splitlines()[-1][:300])
            return None

    def _plan(self, run: Run) -> Plan:
        if run.key not in self._plans:
            self._plans[run.key] = self._ask(run) or Plan()
        return self._plans[run.key]

    def _is_computable(self, value: Later) -> bool:
        return value.output in self._plan(value.run).needs

    def _evaluate(self, wanted: Run, on_host: OnHost | None) -> None:
        """Computes the runs that lead up to this one first. They can be too many for recursion."""
        pending = [wanted]
        while pending:
            run = pending[-1]
            needed = [taken[at] for taken in run.inputs for at in self._plan(run).parameters]
            earlier = {
                value.run: None
                for value in needed
                if isinstance(value, Later) and value.run.results is None and self._is_computable(value)
            }
            if earlier:
                pending.extend(earlier)
                continue
            pending.pop()
            with run.lock:
                if run.results is None:
                    run.results = self._compute(run, on_host if run is wanted else None)
                    run.inputs, run.depth = [], 0

    def _compute(self, run: Run, on_host: OnHost | None) -> dict[int, list[Known]]:
        plan = self._plan(run)
        inputs, inexact = {}, set()
        for at in plan.parameters:
            shape = run.compiled.program.parameters[at].shape
            values = [self.value_of(taken[at], shape) for taken in run.inputs]
            inputs[at] = [value.data if value else placeholder(shape) for value in values]
            if not all(value and value.is_exact for value in values):
                inexact.add(at)

        def call_host(call: HostCall, arguments: list[bytes]) -> list[bytes]:
            assert on_host, "a program with callbacks is computed as it starts"
            return on_host(call, arguments, not inexact)

        workers = None
        if plan.meets_others:
            self._meetings[run.replica] = self._meetings.get(run.replica, 0) + 1
            workers = Workers(self._folder / "exchange", self._devices_on_host, self._meetings[run.replica])
        lacks_hosts = workers is not None and workers.present < run.compiled.options.replicas
        outputs = None
        if plan.needs or plan.calls or plan.meets_others:
            outputs = self._ask(run, inputs, workers, on_call=call_host)
            if outputs is None:
                # What failed or took too long once would do so again.
                self._plans[run.key] = Plan(blind_calls=plan.blind_calls)
        if on_host:
            for call in plan.blind_calls:
                on_host(call, [placeholder(shape) for _, shape in call.sends], False)
        return {
            at: [Known(data, not (lacks_hosts or inexact & plan.needs[at])) for data in pieces]
            for at, pieces in (outputs or {}).items()
        }
