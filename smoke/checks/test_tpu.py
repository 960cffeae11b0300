"""These checks use the TPU's devices, or simulated ones in their place.

The workers of a slice find each other, each framework finds the accelerator's devices and adds up over them,
`xmp.spawn` gives each device a worker, and sharded training gives NumPy's numbers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..harness.check import JOINING, Check, Trial, planned_by
from ..judging import judge
from ..model.report import NotPassed
from ..model.spec import Spec
from ..tasks import problem


def with_peers(spec: Spec) -> Iterator[Check]:
    if spec.peers and spec.holds("jax"):
        yield Check(JOINING, needs=("import:jax", "import:jaxlib"), framework="jax", deadline="join")


@planned_by(with_peers)
def test_workers_join_and_add_up(trial: Trial) -> None:
    peers, seconds = trial.spec.peers, trial.spec.deadlines["join"]
    assert peers
    found = trial.probe(
        "multi_host.all_reduce",
        coordinator=peers.coordinator,
        workers=peers.workers,
        worker=peers.worker,
        seconds=math.ceil(seconds),
    )
    if found["workers"] != peers.workers:
        raise NotPassed(f"{found['workers']} worker(s) joined, not {peers.workers}.")
    judge.devices(found, trial.devices)
    judge.collective(found)
    trial.passed(f"The sum over {found['count']} devices of {peers.workers} workers is right.")


def topologies(spec: Spec) -> Iterator[Check]:
    if spec.holds("jax"):
        yield Check("topology:jax", needs=("import:jax", "import:jaxlib"), framework="jax", forks="jax")
    if spec.holds("torch-xla"):
        needs = ("import:torch", "import:torch-xla")
        yield Check("topology:torch_xla", needs=needs, framework="torch_xla", forks="torch_xla")


@planned_by(topologies)
def test_devices_match_and_communicate(trial: Trial) -> None:
    found = trial.probe(f"on_{trial.check.framework}.topology")
    judge.devices(found, trial.devices)
    judge.collective(found)
    trial.passed(f"The sum over {found['count']} {found['platform'].upper()} device(s) is right.")


def spawns(spec: Spec) -> Iterator[Check]:
    if spec.holds("torch-xla"):
        yield Check(
            "spawn:torch_xla", needs=("topology:torch_xla",), framework="torch_xla", forks="torch_xla"
        )


@planned_by(spawns)
def test_spawn_starts_its_workers(trial: Trial) -> None:
    workers = trial.probe("spawn.workers", imports_once=trial.spec.has_virtual_chips)["workers"]
    judge.workers(workers, trial.devices)
    trial.passed(f"{len(workers)} worker(s) started, and each computed on its device.")


def training_runs(spec: Spec) -> Iterator[Check]:
    if spec.holds("jax", "flax"):
        needs = ("import:flax", "import:optax", "topology:jax")
        yield Check("train:flax", ("flax_training.train",), needs, framework="jax", forks="jax")
    if spec.holds("torch-xla"):
        probe = "torch_xla_training.train"
        yield Check(
            "train:torch_xla", (probe,), ("topology:torch_xla",), framework="torch_xla", forks="torch_xla"
        )


@planned_by(training_runs)
def test_sharded_training_matches_numpy(trial: Trial) -> None:
    (probe,) = trial.check.subjects
    task = problem.make(trial.devices.count)
    found = trial.probe(probe, problem=task)
    judge.devices(found, trial.devices)
    evidence = judge.training(found, task, judge.TOLERANCES[trial.devices.platform])
    first, *_, last = found["losses"]
    trial.passed(f"The loss fell from {first:.4f} to {last:.4f}, as NumPy's does.", **evidence)
