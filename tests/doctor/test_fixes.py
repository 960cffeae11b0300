"""Every printed fix passes the checks, as an oracle that shares no code with doctor reads it."""

import io
import os
import subprocess
from pathlib import Path

import pytest
import tomli

from ci import cases, fix_oracle
from tpuenv import api
from tpuenv._internal.doctor.context import Context
from tpuenv._internal.doctor.fix import Fix
from tpuenv._internal.doctor.report import Report
from tpuenv._internal.doctor.vetting import objection
from tpuenv._internal.logs import pasted

REPORTS = tomli.loads(Path(__file__).with_name("reports.toml").read_text(encoding="utf-8"))
NOT_FOUND = "ERROR: No matching distribution found for"


def findings(text):
    return api.doctor(stream=io.StringIO(text)).findings


@pytest.mark.parametrize("name", REPORTS)
def test_the_first_fix(name):
    case = REPORTS[name]
    first, *_ = findings(case["text"])
    severity = case.get("severity", "warning" if case["kind"] == "unknown" else "error")
    assert (first.kind, first.severity) == (case["kind"], severity)
    assert case.get("says", "") in first.cause and case.get("fix", "") in first.fix
    assert first.fix and case.get("not", "\0") not in first.fix


@pytest.mark.parametrize("name", REPORTS)
def test_every_fix_passes_the_checks_with_versions_and_lines_varied(name):
    seed, count = os.environ.get("SEED", "0"), int(os.environ.get("VARIATIONS", "6"))
    assert list(cases.broken_promises(REPORTS[name]["text"], f"{seed} {name}", count)) == []


BAD = [
    ("jax==0.6.2", Fix(installs=("jax==0.6.2",)), "is installed", "changes nothing"),
    ("pip install flax==0.10.0", Fix(installs=("flax==0.10.0",)), "is installed", "the last command"),
    ("pip install 'jax[tpu]'", Fix(installs=("jax[tpu]",)), "just run", "the last command"),
    (f"{NOT_FOUND} jax>=0.5.0", Fix(installs=("jax==0.4.30",)), "asks for jax>=0.5.0", "breaks jax"),
    ("mine 1.0 requires flax<0.9.0", Fix(installs=("flax==0.10.0",)), "asks for flax", "breaks flax"),
    ("torch==2.7.1", Fix(installs=("torch_xla==2.7.0",)), "has no torch-xla", "adds torch-xla"),
    ("jax==0.6.2", Fix(installs=("accelerate",), upgrade=True), "has no accelerate", "adds accelerate"),
    ("tpu7x-8", Fix(creates=("tpu7x-8", "")), "empty value", "empty value"),
    ("v6e-8", Fix(creates=("v4-8", "tpu-ubuntu2204-base")), "another kind", "has no v4-8"),
    ("v6e-8", Fix(sets={"TPU_ACCELERATOR_TYPE": "v4-8"}), "another kind", "has no v4-8"),
    ("jax, Python 3.9.1", Fix(installs=("jax==0.6.2",)), "for this Python", "not for Python 3.9"),
    ("jax", Fix(installs=("jax==0.6.9",)), "No release", "there is no"),
    ("torch_xla", Fix(installs=("torch==2.6.0", "torch_xla==2.7.0")), "needs torch", "don't match"),
]


def context_of(text):
    report = Report()
    report.read(text)
    return Context(report)


@pytest.mark.parametrize(("text", "fix", "reason", "fault"), BAD)
def test_doctor_and_the_oracle_each_refuse_a_bad_fix(text, fix, reason, fault):
    assert reason in objection(fix, context_of(text))
    assert fault in " ".join(fix_oracle.faults(text, f"   fix:    {fix.command()}"))


@pytest.mark.parametrize(
    ("text", "fix", "reason"),
    [
        (f"{NOT_FOUND} torch_xla~=2.3.0", Fix(installs=("torch_xla==2.3.0",)), "asks again"),
        ("pip install 'jax[tpu]>=0.4'\njax==0.6.2", Fix(installs=("jax[tpu]==0.6.2",)), "asked for the same"),
        ("export PJRT_DEVICE=TPU", Fix(sets={"PJRT_DEVICE": "TPU"}), "already"),
        ("v4-8 tpu-ubuntu2204-base", Fix(creates=("v4-8", "tpu-ubuntu2204-base")), "already"),
        ("opt-einsum==3.4.0", Fix(removes=("tensorflow",)), "not installed"),
        ("jax on v6e-8", Fix(installs=("jax==0.4.23",)), "older than the chip"),
        ("Python 3.12.4", Fix(python="3.12"), "the Python that failed"),
        ("vllm serve", Fix(installs=("jax[tpu]",)), "has no jax"),
        ("- Flax version (CPU?/GPU?/TPU?): not installed (NA)", Fix(installs=("flax",)), "has no flax"),
        ("import tensorflow", Fix(target="colab"), "none of the target's"),
    ],
)
def test_the_other_objections(text, fix, reason):
    assert reason in objection(fix, context_of(text))


@pytest.mark.parametrize(
    "printed",
    [
        "1. error (unsupported-python): jax>=0.7.0 needs Python 3.9 or later, and this is Python 3.8.",
        "1. error (unsupported-python): torch_xla==2.8.0 needs Python 3.12 to 3.13.",
        "1. error (unavailable-package): The index offers no torch_xla~=2.3.0. Nightly builds are removed.",
        "1. error (version-skew): jax 0.7.2 needs libtpu==0.0.17 (the TPU runtime).",
        "   check:  To move it instead: pip install jax Put the same pins into pyproject.toml.",
    ],
)
def test_the_oracle_refuses_a_false_statement_and_a_run_on_sentence(printed):
    assert list(fix_oracle.faults("jax", printed))


def test_no_release_from_before_the_failed_line_is_offered():
    (found,) = findings(REPORTS["python-too-old"]["text"])
    assert "0.4.13" not in found.fix + found.check


def test_a_command_in_a_check_ends_before_the_next_sentence():
    check = findings(REPORTS["a-locked-project"]["text"])[0].check
    assert "`. Put the same pins" in check


def test_the_launch_barrier_keeps_the_users_flags_and_needs_a_torch_xla_that_hangs():
    text = REPORTS["launch-barrier"]["text"]
    script = f'LIBTPU_INIT_ARGS=--mine; {findings(text)[0].fix}; echo "$LIBTPU_INIT_ARGS"'
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "--mine --xla_tpu_use_enhanced_launch_barrier=false\n"
    assert findings(text.replace("2.8.", "2.6.")) == []
    assert findings(text.replace("import jax\nimport torch_xla", "import torch_xla\nimport jax")) == []


def test_a_notebooks_fix_sets_the_kernels_own_variables(monkeypatch):
    monkeypatch.setattr(os, "environ", {"GONE": "1", "FLAGS": "--mine"})
    exec(Fix(unsets=("GONE",), sets={"NEW": "1"}, appends={"FLAGS": "--more"}).command(in_notebook=True))
    assert os.environ == {"NEW": "1", "FLAGS": "--mine --more"}


def test_the_command_that_looks_up_a_release_gives_its_minor_number():
    fake = 'pip() { if [ "$1" = show ]; then printf "Name: x\\nVersion: 2.10.1+git\\n"; else echo "$@"; fi; }'
    command = Fix(installs=("torch",), in_step_with="torch_xla").command()
    done = subprocess.run(["sh", "-c", f"{fake}; {command}"], capture_output=True, text=True, check=True)
    assert done.stdout == "install torch==2.10.*\n"


def test_the_repeats_within_one_long_line_are_left_out_and_its_messages_stay():
    steps = "".join(f"step {step} loss 0.{step % 977} " for step in range(60_000))
    pins = " ".join(f"package{number}==1.{number}" for number in range(3000))
    message = "Error: Ran out of memory in memory space hbm."
    (line,) = pasted.new_lines(f"{steps}{message} {steps}{pins} {steps}", {})
    assert len(line) < len(steps) / 2 and message in line and pins in line


def test_no_target_is_said_to_have_a_name_that_no_table_lists():
    assert findings(REPORTS["a-private-name-of-an-unknown-jax"]["text"])[0].target is None
