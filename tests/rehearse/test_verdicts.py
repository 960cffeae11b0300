"""The supervisor's verdicts. The command drives the client's ledger itself, as a framework would."""

import json
import os
import sys

import msgspec
import pytest

from smoke.virtual import stage, supervisor
from tpuenv._internal.model import accelerators
from tpuenv._internal.rehearse.report import Report

GIB = 2**30
LIMIT = int(15.75 * GIB)
PRELUDE = f"""
import contextlib, os, pathlib, sys, time, types
from _tpuenv.virtual import journal
from _tpuenv.virtual.client.ledger import Account, Buffer, Demand, Ledger
from _tpuenv.virtual.memory.estimate import Range
from _tpuenv.xla.shapes import Shape
GIB = {GIB}
writer = journal.Writer(pathlib.Path(os.environ["TPUENV_VIRTUAL_TPU"]))
note, ledger, device = writer.note, Ledger({LIMIT}, writer), types.SimpleNamespace(account=Account())
def opened():
    note("opened", is_worker=False)
def hold(gibibytes, dims=None):
    shape = Shape(11, dims or (gibibytes * 4096, 65536))
    ledger.add(Buffer(shape, gibibytes * GIB, device, None, "train.py:3"))
def compiled(arrays=("x f32[8]",), replicated=()):
    memory = dict(argument=3 * GIB, output=3 * GIB, alias=3 * GIB, temp=GIB)
    note("compiled", step="s", name="jit_step", line="train.py:7", is_operation=False, seconds=2.0,
         was_cached=False, devices=8, first_device=0, memory=memory, collectives={{"all-reduce": 2}})
    note("arguments", step="s", arrays=arrays, large_sharded=3, large_replicated=replicated,
         has_callbacks=False)
def ran(low=1, best=1, high=1):
    temporaries = Range(int(low * GIB), int(best * GIB), int(high * GIB))
    ledger.require(device.account, Demand("jit_step", "train.py:7", 0, device.account.used, temporaries))
    note("ran", step="s")
def overflow():
    with contextlib.suppress(RuntimeError):
        ran(12, 16, 20)
hold(4)
"""


@pytest.fixture
def rehearse(folder):
    def run(script, timeout=60, patience=60, command=None):
        row = msgspec.to_builtins(accelerators.find("v5e-8"))
        request = {"accelerator": row, "cache": str(folder / "compiled"), "compiler": "open", "libtpus": {}}
        request |= {"compiler_release": "", "helper_python": [], "helper_path": []}
        (folder / "stage").mkdir()
        prepared = stage.prepare(folder / "stage", request)
        (folder / "train.py").write_text(PRELUDE + script)
        env = stage.environment(prepared, os.environ, {})
        found = supervisor.rehearse(prepared, command or [sys.executable, "train.py"], env, timeout, patience)
        return msgspec.json.decode(json.dumps(found), type=Report)

    return run


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_a_step_that_fits(rehearse):
    report = rehearse("opened(); compiled(); ran(); ran()")
    assert (report.verdict, report.peak_bytes, report.limit_bytes) == ("fits", 5 * GIB, LIMIT)
    (program,) = report.programs
    assert (program.compiles, program.runs, program.peak_bytes) == (1, 2, 4 * GIB) and not report.findings


@pytest.mark.parametrize("script", ["", "opened()", "opened(); compiled()"])
def test_a_program_that_ran_nothing_gets_no_yes(rehearse, script):
    assert rehearse(script).verdict == "no-tpu-work"


@pytest.mark.parametrize("then", ["sys.exit(1)", "sys.exit(0)"])
def test_an_overflow_stands_even_if_the_program_hides_it(rehearse, then):
    report = rehearse(f"opened(); compiled(); ran(); overflow(); {then}")
    assert (report.verdict, report.peak_bytes) == ("out-of-memory", 20 * GIB)
    assert "train.py:7" in report.findings[0].cause and "Lower the batch" in report.findings[0].fix
    assert (report.arrays[0].shape, report.arrays[0].line) == ("float32[16384,65536]", "train.py:3")


@pytest.mark.parametrize(
    ("temporaries", "verdict"),
    [
        ((5, 9, 11.75), "fits"),
        ((5, 9, 11.76), "cannot-tell"),
        ((11.75, 20, 30), "cannot-tell"),
        ((11.76, 20, 30), "out-of-memory"),
    ],
)
def test_only_the_ends_of_the_range_decide(rehearse, temporaries, verdict):
    report = rehearse(f"opened(); compiled(); ran(*{temporaries})")
    figures = report.peak_low_bytes, report.peak_bytes, report.peak_high_bytes
    assert report.verdict == verdict and figures == tuple(4 * GIB + int(one * GIB) for one in temporaries)


def test_a_wide_range_counts_even_where_another_step_has_the_higher_estimate(rehearse):
    report = rehearse("opened(); compiled(); ran(9, 9, 9); ran(1, 2, 30)")
    assert (report.verdict, report.peak_bytes, report.peak_high_bytes) == ("cannot-tell", 13 * GIB, 34 * GIB)


def test_much_padding_is_named_with_its_array(rehearse):
    report = rehearse("opened(); compiled(); hold(2, dims=(2**22, 1)); ran()")
    assert kinds(report) == ["padding"] and "float32[4194304,1]" in report.findings[0].evidence[0]
    assert report.padding_bytes == 2 * GIB - 2**24


def test_a_program_that_recovers_from_an_overflow_fits_with_a_warning(rehearse):
    report = rehearse("opened(); compiled(); overflow(); ran()")
    assert report.verdict == "fits" and kinds(report) == ["out-of-memory"]


def test_a_kernel_that_is_refused(rehearse):
    failure = 'note("failed", kind="compile-failed", message="Ran out of vmem", during="f", line="k.py:2")'
    report = rehearse(f"opened(); {failure}; sys.exit(1)")
    assert report.verdict == "compile-failed" and "vector memory" in report.findings[0].fix


def test_an_exception_is_named_with_the_users_line(rehearse):
    report = rehearse("opened(); compiled(); ran(); raise ValueError('no data')")
    assert (report.verdict, report.exit_status) == ("crashed", 1)
    assert "at train.py:" in report.findings[0].cause and "ValueError: no data" in report.findings[0].cause


def test_a_command_that_doesnt_exist(rehearse):
    report = rehearse("", command=["no-such-program"])
    assert (report.verdict, report.ended) == ("crashed", "not-started")


def test_a_hang_is_ended_and_shown(rehearse):
    report = rehearse("opened(); compiled(); ran(); time.sleep(600)", timeout=4)
    assert report.verdict == "timed-out" and "train.py" in report.findings[0].evidence[0]


def test_a_loop_that_only_repeats_ends_by_itself(rehearse):
    report = rehearse("opened(); compiled()\nwhile True: ran(); time.sleep(0.002)", patience=0.2)
    assert (report.verdict, report.ended, kinds(report)) == ("fits", "repeating", ["ended-early"])


def test_a_step_that_keeps_compiling_is_named_with_its_shapes(rehearse):
    report = rehearse("opened()\nfor n in range(5): compiled(['w f32[9]', f'x s32[{n}]']); ran()")
    assert kinds(report) == ["recompilation"] and report.findings[0].evidence[:2] == ("x s32[0]", "x s32[1]")


def test_what_weakens_a_yes(rehearse):
    report = rehearse(
        "opened(); compiled(replicated=[dict(array='table', bytes=GIB, line='m.py:1')])\n"
        "ran(11.5, 11.5, 11.5)\n"
        "note('host-operation', name='aten::nonzero', line='m.py:2')\n"
        "note('placeholder', shape='f32[]', line='m.py:3')"
    )
    assert kinds(report) == ["replicated-array", "host-fallback", "nearly-full"]
    assert [one.line for one in report.placeholders] == ["m.py:3"]


def test_importing_libtpu_doesnt_replace_our_library(rehearse, folder):
    (folder / "libtpu.py").write_text("import os; os.environ['TPU_LIBRARY_PATH'] = 'libtpu.so'")
    assert "libvirtualtpu.so" in rehearse("import libtpu; print(os.environ['TPU_LIBRARY_PATH'])").output


def test_a_few_compiles_in_many_runs_are_healthy(rehearse):
    assert kinds(rehearse("opened()\nfor n in range(4): compiled([f'x s32[{n}]']); ran(); ran()")) == []
