"""Plan and judge checks of level `compiled`, in which a framework's libtpu works without a chip.

A check that compiles a step takes a few lines:

    def plan(spec: Spec) -> Iterator[Check]:
        yield compiled.check("compile:mine", "jax", needs=("import:flax",))

    @planned_by(plan)
    def test_compiles(trial: Trial) -> None:
        compiled.step(trial, "mine.compile_step", rows=8 * compiled.devices(trial).count)

The probe is called with `target` and these arguments; `probes.compiling` shows its side. The check is
skipped in an image without that framework's libtpu, and runs under the deadline `compile`.
"""

from __future__ import annotations

from typing import Any

from ..judging import causes, judge
from ..model import topology
from ..model.report import Evidence, NotPassed
from ..model.spec import Accelerator
from .check import Check, Trial

GIB = 2**30


def check(name: str, framework: str, needs: tuple[str, ...] = (), subjects: tuple[str, ...] = ()) -> Check:
    """Makes a check that compiles with the libtpu of `framework`, which is `jax` or `torch_xla`."""
    needs = (f"libtpu:{framework}", *needs)
    return Check(name, subjects, needs, deadline="compile", level="compiled", compiler=framework)


def devices(trial: Trial) -> judge.Devices:
    """Gives the devices of the whole slice."""
    return judge.expected_devices(trial.spec.accelerator, _framework(trial), "hardware")


def described(trial: Trial, probe: str, /, **arguments: Any) -> Evidence:
    """Run the probe, and require that the framework's own libtpu described the right devices."""
    spec, framework = trial.spec, _framework(trial)
    found = trial.probe(probe, target=topology.target(spec.accelerator), **arguments)
    if cause := causes.wrong_file(found["libtpu"]["path"], spec, framework):
        raise NotPassed(cause)
    release = causes.release(spec, framework)
    trial.result.evidence["libtpu"] = {**found["libtpu"], "version": release.partition(" ")[2]}
    judge_devices(found, devices(trial), f"{release} describes {spec.accelerator.name}")
    return found


def step(trial: Trial, probe: str, /, **arguments: Any) -> None:
    """Run a probe that compiles one step, and give the check its verdict."""
    accelerator = trial.spec.accelerator
    found = described(trial, probe, **arguments)
    judge_collectives(found)
    needed = judge_memory(found, accelerator)
    trial.passed(
        f"{causes.release(trial.spec, _framework(trial))} compiled the step for {found['count']} "
        f"{found['kinds'][0]} device(s), with {', '.join(found['collectives']) or 'no collective'}; "
        f"it takes {needed / 2**20:.2f} MiB of each one's {accelerator.hbm_gib_per_device} GiB.",
        memory={**found["memory"], "total": needed, "limit": accelerator.hbm_gib_per_device * GIB},
    )


def judge_devices(found: Evidence, expected: judge.Devices, subject: str) -> None:
    if found["count"] != expected.count:
        raise NotPassed(f"{subject} as {found['count']} devices, but it has {expected.count}.")
    if {judge.canonical_kind(kind) for kind in found["kinds"]} != {judge.canonical_kind(expected.kind)}:
        raise NotPassed(f"{subject} as {' and '.join(found['kinds'])}, but it is {expected.kind}.")


def judge_collectives(found: Evidence) -> None:
    if found["count"] > 1 and not found["collectives"]:
        raise NotPassed(
            f"The step compiled for {found['count']} devices has no collective, so it is not sharded."
        )


def judge_memory(found: Evidence, accelerator: Accelerator) -> int:
    """Returns the bytes that the step takes on each device."""
    sizes = found["memory"]
    # An output that reuses an argument's buffer is listed under both.
    needed: int = (
        sum(sizes[part] for part in ("argument", "output", "temp", "generated_code")) - sizes["alias"]
    )
    if needed <= 0:
        raise NotPassed("The compiler reports no memory for the step, so it is unknown whether it fits.")
    if needed > accelerator.hbm_gib_per_device * GIB:
        raise NotPassed(
            f"The step takes {needed / GIB:.2f} GiB on each device; "
            f"{accelerator.name} has {accelerator.hbm_gib_per_device} GiB."
        )
    return needed


def _framework(trial: Trial) -> str:
    assert trial.check.compiler, f"{trial.check.name} uses no libtpu"
    return trial.check.compiler
