"""The supervisor's verdicts. The command writes the journal itself, as the PJRT client would."""

import json
import os
import sys

import msgspec
import pytest

from smoke.model.spec import accelerator_from
from smoke.virtual import stage, supervisor
from tpuenv._internal.model import accelerators
from tpuenv._internal.rehearse.report import Report

GIB = 2**30
PRELUDE = f"""
import json, os, sys, time
GIB = {GIB}
def note(event, **facts):
    with open(os.path.join(os.environ["TPUENV_VIRTUAL_TPU"], "journal.jsonl"), "a") as file:
        file.write(json.dumps(dict(event=event, pid=os.getpid(), **facts)) + "\\n")
def opened():
    note("opened", limit=16 * GIB, is_worker=False)
def compiled(arrays=("x f32[8]",), replicated=()):
    memory = dict(argument=3 * GIB, output=3 * GIB, alias=3 * GIB, temp=GIB, generated_code=0)
    note("compiled", step="s", name="jit_step", line="train.py:7", is_operation=False, seconds=2.0,
         was_cached=False, devices=8, first_device=0, memory=memory, collectives={{"all-reduce": 2}})
    note("arguments", step="s", arrays=arrays, large_sharded=3, large_replicated=replicated,
         has_callbacks=False)
def ran(other=GIB):
    parts = dict(arguments=3 * GIB, temporaries=GIB, outputs=0, other=other)
    note("peak", bytes=sum(parts.values()), parts=parts, during="jit_step", line="train.py:7")
    note("ran", step="s")
def overflow():
    array = dict(shape="f32[65536,65536]", count=1, bytes=16 * GIB, name="w", line="train.py:3")
    note("failed", kind="out-of-memory", message="Out of memory", bytes=20 * GIB, arrays=[array],
         parts=dict(arguments=19 * GIB, temporaries=GIB), during="jit_step", line="train.py:7")
"""


@pytest.fixture
def rehearse(folder):
    def run(script, timeout=60, patience=60, command=None):
        row = msgspec.to_builtins(accelerators.find("v5e-8"))
        prepared = stage.prepare(folder / "stage", accelerator_from("v5litepod-8", row), folder / "compiled")
        (folder / "train.py").write_text(PRELUDE + script)
        env = stage.environment(prepared, os.environ, {})
        found = supervisor.rehearse(prepared, command or [sys.executable, "train.py"], env, timeout, patience)
        return msgspec.json.decode(json.dumps(found), type=Report)

    return run


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_a_step_that_fits(rehearse):
    report = rehearse("opened(); compiled(); ran(); ran()")
    assert (report.verdict, report.peak_bytes, report.limit_bytes) == ("fits", 5 * GIB, 16 * GIB)
    (program,) = report.programs
    assert (program.compiles, program.runs, program.peak_bytes) == (1, 2, 4 * GIB) and not report.findings


@pytest.mark.parametrize("script", ["", "opened()", "opened(); compiled()"])
def test_a_program_that_ran_nothing_gets_no_yes(rehearse, script):
    assert rehearse(script).verdict == "no-tpu-work"


@pytest.mark.parametrize("then", ["sys.exit(1)", "sys.exit(0)"])
def test_an_overflow_stands_even_if_the_program_hides_it(rehearse, then):
    report = rehearse(f"opened(); compiled(); ran(); overflow(); {then}")
    assert (report.verdict, report.peak_bytes) == ("out-of-memory", 20 * GIB)
    first = report.findings[0]
    assert (
        "train.py:7" in first.cause and "f32[65536,65536] (w)" in first.evidence[0] and "Shard" in first.fix
    )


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
        "ran(other=12 * GIB)\n"
        "note('host-operation', name='aten::nonzero', line='m.py:2')\n"
        "note('placeholder', shape='f32[]', line='m.py:3')"
    )
    assert kinds(report) == ["replicated-array", "host-fallback", "nearly-full"]
    assert [one.line for one in report.placeholders] == ["m.py:3"]
