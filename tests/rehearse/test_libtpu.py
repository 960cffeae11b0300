"""The compiler `libtpu`, against a stand-in that speaks PJRT."""

import pickle
import subprocess
import sys

import msgspec
import pytest

from smoke.virtual import stage
from smoke.virtual.compilers.program import Refusal
from tpuenv._internal.model import accelerators

COMPILE = """
import pathlib, pickle
from smoke.virtual import stage
from smoke.virtual.client import signature
from smoke.virtual.compilers import libtpu, program
from smoke.xla.options import Options
from smoke.xla.shapes import Shape

port = program.Port(Shape(11, (9, 129)), 0, b"", False)
described = program.Program("step", [port], [port], {}, {}, 0)
MODULE = signature.module_with_config(program.Compiled(None, "", Options.read(b""), described))

@function(48, executable=c_void_p, program=POINTER(Program))
def optimised_program(args):
    found = args.program.contents
    found.code_size, (found.format, found.format_size) = len(MODULE), text("hlo_with_config")
    if found.code:
        ctypes.memmove(found.code, MODULE, len(MODULE))

function(40, executable=c_void_p)(lambda args: None)
source = program.Source("mlir", b"step", b"", "")
answer = libtpu.compile_program(source, stage.load(pathlib.Path(sys.argv[1])))
sys.stdout.buffer.write(pickle.dumps(answer))
"""


@pytest.fixture
def compiled(folder, shipped):
    def run(refusal="", accelerator="v4-8"):
        request = {"accelerator": msgspec.to_builtins(accelerators.find(accelerator)), "cache": str(folder)}
        request |= {"compiler": "libtpu", "compiler_release": "", "libtpus": {"jax": "/libtpu.so"}}
        stage.prepare(folder, request | {"helper_python": [], "helper_path": []})
        script = (shipped / "tests/smoke/stand_ins/tiny_libtpu.py").read_text()
        if refusal:
            script += f"def optimise():\n    raise ValueError({refusal!r})\n"
        command = [sys.executable, "-c", script + COMPILE, folder]
        env = {"ALLOW_MULTIPLE_LIBTPU_LOAD": "1"}
        return pickle.loads(
            subprocess.run(command, cwd=shipped, env=env, stdout=subprocess.PIPE, check=True).stdout
        )

    return run


def test_its_range_is_a_point(compiled):
    program = compiled()
    assert program.temporaries == (5001, 5001, 5001) and str(program.outputs[0].shape) == "float32[9,129]"


@pytest.mark.parametrize(
    ("said", "kind", "needed"),
    [
        ("Ran out of memory in memory space hbm. Used 33.25G of 30.75G hbm.", "out-of-memory", 33.25 * 2**30),
        ("Ran out of memory in memory space vmem. Used 20.0M of 16.0M vmem.", "compile-failed", 0),
    ],
)
def test_its_refusals(compiled, said, kind, needed):
    assert compiled(said) == Refusal(kind, said, needed)


def test_a_slice_that_it_doesnt_know_is_no_fault_of_the_programs(compiled):
    assert compiled(accelerator="v6e-4").kind == "unsupported"
