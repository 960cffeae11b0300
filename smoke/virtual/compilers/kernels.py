"""Holding a Pallas kernel's blocks against the chip's vector memory."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mosaic.python import tpu

from ...xla.options import Options
from ...xla.shapes import BY_MLIR_TYPE, Shape
from ..cpu import mlir
from ..hardware import Generation
from ..memory import opcodes, padding
from .program import Refusal

_LIMIT_FLAG = "xla_tpu_scoped_vmem_limit_kib"
_IN_VMEM = re.compile(r"memref<((?:\d+x)*)(\w+), (?:.*, )?#tpu\.memory_space<vmem>")
_MIB = 2**20


def refusal(module: Any, generation: Generation, flags: str, options: Options) -> Refusal | None:
    """Only blocks and scratch arrays are counted. A kernel's own values may take more."""
    default = generation.kernel_vmem_mib * _MIB
    if given := options.flags.get(_LIMIT_FLAG) or "".join(re.findall(rf"{_LIMIT_FLAG}[= ](\d+)", flags)[-1:]):
        default = int(given) * 1024
    for name, text in _configurations(module):
        configuration = json.loads(text)
        asked = [int(one["size"]) for one in configuration.get("scoped_memory_configs", [])]
        needed, has_grid = _blocks(configuration["custom_call_config"]["body"], generation)
        # Without a grid, XLA itself puts the whole operands there, and may use all of the vector memory.
        limit = generation.vmem_mib * _MIB
        if has_grid:
            limit = min(limit, max(asked, default=default))
        if needed > limit:
            return Refusal(
                "compile-failed",
                f"Ran out of memory in memory space vmem. The blocks of the kernel {name} take "
                f"{needed / _MIB:.1f} MiB, and its limit is {limit / _MIB:.1f} MiB.",
            )
    return None


def _configurations(module: Any) -> set[tuple[str, str]]:
    found = set()
    for one in mlir.custom_calls(module, opcodes.KERNEL):
        name = one.attributes["kernel_name"].value if "kernel_name" in one.attributes else "in Pallas"
        found.add((name, one.attributes["backend_config"].value))
    return found


def _blocks(body: str, generation: Generation) -> tuple[int, bool]:
    """Gives the bytes of a kernel's blocks, and whether it has a grid."""
    with ir.Context() as context:
        tpu.register_dialect(context)
        # A stored kernel has its own names for operations, which no dialect knows.
        context.allow_unregistered_dialects = True
        context.enable_multithreading(False)
        kernel = ir.Module.parse(base64.b64decode(body))
        main = mlir.operations(kernel.body)[0]
        types = [str(argument.type) for argument in main.regions[0].blocks[0].arguments]
        attributes = main.attributes
        windows = [str(one) for one in attributes["window_params"]] if "window_params" in attributes else []
        scratch = attributes["scratch_operands"].value if "scratch_operands" in attributes else 0
        grid = list(attributes["iteration_bounds"]) if "iteration_bounds" in attributes else []
    # The arguments end with the blocks, each of which has a window, and then the scratch arrays.
    first_block = len(types) - scratch - len(windows)
    total = 0
    for number, kind in enumerate(types):
        found = _IN_VMEM.match(kind)
        if not found or found[2] not in BY_MLIR_TYPE:
            continue
        shape = Shape(BY_MLIR_TYPE[found[2]], tuple(map(int, found[1].split("x")[:-1])))
        window = windows[number - first_block] if first_block <= number < len(types) - scratch else ""
        # The next block is fetched while the kernel works on this one, unless the window says otherwise.
        is_doubled = window and "synchronous" not in window and any(side != 1 for side in grid)
        total += padding.row_major(shape, generation.tile_rows) * (2 if is_doubled else 1)
    return total, bool(grid)
