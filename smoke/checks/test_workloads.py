"""The workloads that a target lists: real libraries' models, at a size that takes seconds."""

from __future__ import annotations

from collections.abc import Iterator

from ..harness import compiled
from ..harness.check import Check, Trial, planned_by
from ..judging import judge, workloads
from ..model.report import Evidence
from ..model.spec import Spec
from ..tasks import corpus

# These checks need no others, so that a workload which cannot run fails by name and is never just skipped.


def bert(spec: Spec) -> Iterator[Check]:
    if "bert-flax" in spec.checks:
        yield Check("workload:bert-flax", framework="jax")


def gemma(spec: Spec) -> Iterator[Check]:
    if "gemma-fsdp" in spec.checks:
        yield Check("workload:gemma-fsdp", framework="torch_xla")


def orbax(spec: Spec) -> Iterator[Check]:
    if "orbax" in spec.checks:
        # The hosts of a slice would need a folder that they share, so there the check stays off the TPU.
        yield Check("workload:orbax", framework="jax" if spec.accelerator.hosts == 1 else None)


def steps(spec: Spec) -> Iterator[Check]:
    for workload, framework in (("bert-flax", "jax"), ("gemma-fsdp", "torch_xla")):
        if workload in spec.checks:
            yield compiled.check(f"compile:{workload}", framework, subjects=(workload,))


@planned_by(bert)
def test_bert_learns_masked_tokens(trial: Trial) -> None:
    task = corpus.make(trial.devices.count)
    with workloads.explained("bert-flax", trial.spec.packages):
        found = _measure(trial, "bert_flax.train", bulky=("logits",), task=task)
        judge.devices(found, trial.devices)
        evidence = workloads.masked_lm(found, task, judge.TOLERANCES[trial.devices.platform])
    trial.passed(f"BERT's {_progress(found)}; the first is NumPy's.", **evidence)


@planned_by(gemma)
def test_gemma_trains_under_fsdp(trial: Trial) -> None:
    task = corpus.make(trial.devices.count)
    with workloads.explained("gemma-fsdp", trial.spec.packages):
        found = _measure(trial, "gemma_fsdp.train", bulky=("parameters",), task=task)
        judge.devices(found, trial.devices)
        evidence = workloads.fsdp(found, task, judge.TOLERANCES[trial.devices.platform])
    trial.passed(f"Gemma's {_progress(found)}, as it does with plain torch.", **evidence)


@planned_by(orbax)
def test_checkpoint_survives_a_round_trip(trial: Trial) -> None:
    expected = judge.expected_devices(
        trial.spec.accelerator, "jax", "hardware" if trial.on_tpu else "simulated"
    )
    simulate = None if trial.check.framework else expected.count
    with workloads.explained("orbax", trial.spec.packages):
        found = _measure(trial, "checkpoint.round_trip", bulky=("saved", "restored"), simulate=simulate)
        judge.devices(found, expected)
        evidence = workloads.round_trip(found)
    trial.passed(
        f"{len(found['saved'])} arrays on {_place(found)} came back with their values, dtypes and shardings.",
        **evidence,
    )


@planned_by(steps)
def test_workload_compiles(trial: Trial) -> None:
    (workload,) = trial.check.subjects
    probe = f"workloads.{workload.replace('-', '_')}.compile_step"
    with workloads.explained(workload, trial.spec.packages):
        compiled.step(trial, probe, task=corpus.make(compiled.devices(trial).count))


def _measure(trial: Trial, probe: str, bulky: tuple[str, ...], **arguments: object) -> Evidence:
    """The bulky measurements grow with the slice: they are judged, but kept out of the certificate."""
    found = trial.probe(f"workloads.{probe}", **arguments)
    for key in bulky:
        del trial.result.evidence[key]
    return found


def _progress(found: Evidence) -> str:
    return f"loss fell from {found['losses'][0]:.4f} to {found['losses'][-1]:.4f} on {_place(found)}"


def _place(found: Evidence) -> str:
    return f"{found['count']} {found['platform'].upper()} device(s)"
