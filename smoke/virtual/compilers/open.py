"""The XLA that jaxlib ships partitions and simplifies a program, and our model then estimates its memory.

jaxlib compiles only for the CPU. So the passes that suit a CPU alone are turned off, the program is taken
from XLA's dump before it gets a layout, and the rest of the compile is cut short.
"""

from __future__ import annotations

import os
import signal
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir

from ...xla import protos
from ...xla.options import Options
from .. import hardware
from ..cpu import compiling, mlir
from ..memory import estimate, opcodes
from ..stage import Stage
from . import kernels, program
from .program import Port, Program, Refusal, Source

# These passes widen small floats, turn one operation into a loop or many, or drop what only a TPU heeds.
_CPU_PASSES = """
all-reduce-promotion all_to_all_decomposer batched_gather_scatter_normalizer broadcast_canonicalizer
change-op-data-type constant_folding convolution-canonicalization convolution-group-converter
cse_barrier_expander dot_decomposer elementary-function-expander float-normalization-bf16
float-normalization-f4e2m1fn float-normalization-f8e3m4 float-normalization-f8e4m3
float-normalization-f8e4m3b11fnuz float-normalization-f8e4m3fn float-normalization-f8e4m3fnuz
float-normalization-f8e5m2 float-normalization-f8e5m2fnuz float-normalization-f8e8m0fnu float-normalization-s4
float-normalization-u4 gather_expander gather_simplifier gemv-rewriter layout-assignment logistic-expander
operand_upcaster result_caster rng-bit-generator-expander rng-expander scatter_expander scatter_simplifier
select_and_scatter_expander shape-canonicalizer strip-memory-placement-annotations topk-decomposer
tree_reduction_rewriter
"""
# This pipeline starts after the last simplification.
_LAST_PIPELINE = "hlo normalization"
_POLL_SECONDS = 0.002


def compile_program(source: Source, stage: Stage) -> Program | Refusal:
    generation, options = hardware.generation(stage.accelerator), Options.read(source.options)
    with make_ir_context() as context:
        # The threads of a context would not survive the fork.
        context.enable_multithreading(False)
        given = compiling.parse(source.form, source.code, context)
        if too_large := kernels.refusal(given, generation, source.flags, options):
            return too_large
        main = mlir.main_function(given)
        parameters_on_host, outputs_on_host = _on_host(main, "arg_attrs"), _on_host(main, "res_attrs")
        _name_moves(given)
        module = _partitioned(given, options, stage.folder)
    if isinstance(module, Refusal):
        return module
    found = program.read(module, generation.tile_rows)
    found = replace(
        found,
        parameters=_placed(found.parameters, parameters_on_host),
        outputs=_placed(found.outputs, outputs_on_host),
    )
    # torch_xla's donations don't all survive the way through MLIR.
    found = program.with_donations(found, protos.Module(source.code) if source.form == "hlo" else module)
    on_host = [one.on_host for one in found.parameters]
    temporaries, largest = estimate.temporaries(module, on_host, found.aliases, generation.tile_rows)
    return replace(found, temporaries=temporaries, largest=largest)


def _name_moves(module: Any) -> None:
    """XLA's partitioner knows a move to or from the host only by the name that libtpu gives it."""
    for move in mlir.placements(module):
        place = move.attributes["mhlo.frontend_attributes"]["_xla_buffer_placement"].value
        target = opcodes.TO_HOST if place.endswith("host") else opcodes.TO_DEVICE
        move.attributes["call_target_name"] = ir.StringAttr.get(target)
        move.attributes["has_side_effect"] = ir.BoolAttr.get(False)


def _on_host(main: Any, name: str) -> set[int]:
    if name not in main.attributes:
        return set()
    tables = main.attributes[name]
    kinds = [table["mhlo.memory_kind"].value if "mhlo.memory_kind" in table else "" for table in tables]
    return {number for number, kind in enumerate(kinds) if kind.endswith("host")}


def _placed(ports: list[Port], on_host: set[int]) -> list[Port]:
    return [replace(port, on_host=number in on_host) for number, port in enumerate(ports)]


def _partitioned(given: Any, options: Options, folder: Path) -> protos.Module | Refusal:
    """The compile runs in a child, since it can't be stopped from inside, and may abort after the dump."""
    with tempfile.TemporaryDirectory(dir=folder) as name:
        dump = Path(name)
        child = os.fork()
        if not child:
            _compile_and_exit(given, options, dump)
        module, has_ended = None, False
        while not (module or has_ended):
            time.sleep(_POLL_SECONDS)
            has_ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
            module = _dumped(dump)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        if module:
            return module
        said = (dump / "errors.txt").read_text(errors="replace").strip().partition("\n")[0][:2000]
    return Refusal(
        "unsupported", f"The open compiler can't partition the program\n{said or 'It was killed.'}"
    )


def _compile_and_exit(given: Any, options: Options, dump: Path) -> NoReturn:
    try:
        errors = os.open(dump / "errors.txt", os.O_WRONLY | os.O_CREAT)
        os.dup2(errors, 2)
        settings = compiling.settings(options, options.replicas, options.partitions)
        debug = settings.executable_build_options.debug_options
        debug.xla_disable_hlo_passes = ",".join(_CPU_PASSES.split())
        debug.xla_dump_to, debug.xla_dump_hlo_as_proto = str(dump), True
        debug.xla_dump_hlo_pipeline_re, debug.xla_dump_hlo_pass_re = _LAST_PIPELINE, "pipeline-start"
        compiling.load(compiling.client(options.replicas * options.partitions), given, settings)
    except Exception as error:
        (dump / "errors.txt").write_text(str(error))
    finally:
        os._exit(0)


def _dumped(dump: Path) -> protos.Module | None:
    for path in dump.glob("*.after_pipeline-start.*.hlo.pb"):
        try:
            if data := path.read_bytes():
                return protos.ModuleWithConfig(data).hlo_module
        except ValueError:
            # XLA is still writing the file.
            pass
    return None
