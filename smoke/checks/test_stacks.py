"""MaxText, vLLM and TorchTPU each do some of their own work. An image that holds one gets its check."""

from __future__ import annotations

from collections.abc import Iterator

from ..harness.check import Check, Trial, planned_by
from ..judging import judge, stacks
from ..model.spec import Spec
from ..tasks import problem


def maxtext(spec: Spec) -> Iterator[Check]:
    # Before 0.2, the trainer had another name and other settings.
    if spec.holds("maxtext", "jax") and not spec.packages["maxtext"].startswith("0.1."):
        yield Check("train:maxtext", needs=("import:maxtext", "import:flax", "topology:jax"), framework="jax")


@planned_by(maxtext)
def test_maxtext_trains(trial: Trial) -> None:
    found = trial.probe("stacks.maxtext.train", **stacks.MAXTEXT_TASK)
    judge.devices(found, trial.devices)
    stacks.maxtext(found)
    first, *_, last = found["losses"]
    place = f"{found['count']} {found['platform'].upper()} device(s)"
    trial.passed(f"MaxText's loss fell from {first:.4f} to {last:.4f} on {place}.")


def vllm(spec: Spec) -> Iterator[Check]:
    has_vllm = spec.holds("vllm-tpu") or spec.holds("vllm")
    if spec.has_chips and has_vllm and spec.holds("tpu-inference", "jax"):
        needs = ("import:vllm-tpu", "import:vllm", "topology:jax")
        yield Check("platform:vllm", needs=needs, framework="jax")


@planned_by(vllm)
def test_vllm_loads_its_tpu_platform(trial: Trial) -> None:
    found = trial.probe("stacks.vllm.load_platform")
    judge.devices(found, trial.devices)
    stacks.vllm(found)
    memory = f"{found['memory_bytes'] / 2**30:.2f} GiB on {found['local_count']} device(s)"
    trial.passed(f"vLLM chose {found['vllm_platform']}, loaded its worker, and found {memory}.")


def torch_tpu(spec: Spec) -> Iterator[Check]:
    if spec.has_chips and spec.holds("torch-tpu"):
        yield Check("train:torch_tpu", needs=("import:torch", "import:torch-tpu"), framework="torch_tpu")


@planned_by(torch_tpu)
def test_torch_tpu_training_matches_numpy(trial: Trial) -> None:
    # TorchTPU gives a process one device.
    task = problem.make(devices=1)
    found = trial.probe("stacks.torch_tpu.train", problem=task)
    stacks.torch_tpu_device(found)
    evidence = judge.numbers(found, task, judge.TOLERANCES["tpu"])
    first, *_, last = found["losses"]
    trial.passed(f"The loss fell from {first:.4f} to {last:.4f} on one device, as NumPy's does.", **evidence)
