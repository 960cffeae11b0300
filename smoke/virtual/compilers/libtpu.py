"""The real compiler, through the functions of PJRT that need no chip."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from functools import cache

from ...model import topology
from ...xla import abi, hlo, pjrt
from .. import hardware
from ..memory.estimate import Range
from ..stage import Stage
from . import program
from .program import Program, Refusal, Source

_HBM_OVERFLOW = re.compile(r"memory space hbm|Hbm\w*Oom|on HBM|would exceed memory(?!.*vmem)", re.DOTALL)
_NEEDED = re.compile(r"(?:Used |required for [\w ]+ \(|Allocation \(size=)([\d.]+)([KMGT]?)")


def compile_program(source: Source, stage: Stage) -> Program | Refusal:
    # libtpu reads its flags once, as it starts.
    os.environ["LIBTPU_INIT_ARGS"] = source.flags
    try:
        plugin, described = _started(stage, "jax" if source.form == "mlir" else "torch_xla")
    except pjrt.PjrtError as error:
        return Refusal("unsupported", f"libtpu can't describe {stage.accelerator.name}\n{error}")
    try:
        executable = plugin.compile(described, source.code, source.options, source.form)
    except pjrt.PjrtError as error:
        return _refusal(error)
    module = hlo.module_of(*plugin.optimised_program(executable))
    memory = plugin.memory(executable)
    plugin.release(executable)
    exact = memory["temp"] + memory["generated_code"]
    found = program.read(module, hardware.generation(stage.accelerator).tile_rows)
    return replace(found, temporaries=Range(exact, exact, exact))


@cache
def _started(stage: Stage, framework: str) -> tuple[pjrt.Plugin, int]:
    libtpus = dict(stage.libtpus)
    plugin = pjrt.Plugin(libtpus.get(framework) or stage.libtpus[0][1])
    plugin.initialise()
    target = topology.target(stage.accelerator)
    return plugin, plugin.topology(target["topology"], target["options"])


def _refusal(error: pjrt.PjrtError) -> Refusal:
    needed = _NEEDED.search(error.message)
    if needed and _HBM_OVERFLOW.search(error.message):
        size = int(float(needed[1]) * 1024 ** " KMGT".index(needed[2] or " "))
        return Refusal("out-of-memory", error.message, size)
    is_lacking = error.code == abi.CODES["UNIMPLEMENTED"] and "lacks PJRT" in str(error)
    return Refusal("unsupported" if is_lacking else "compile-failed", error.message or str(error))
