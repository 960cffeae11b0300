"""Each framework's own libtpu loads, describes the accelerator, and compiles the training step for it."""

from __future__ import annotations

from collections.abc import Iterator

from ..harness import compiled
from ..harness.check import Check, Trial, planned_by
from ..judging import causes
from ..model.spec import Spec
from ..tasks import problem

_IMPORTS = {"jax": ("jax", "jaxlib"), "torch_xla": ("torch-xla", "torch")}


def runtimes(spec: Spec) -> Iterator[Check]:
    for framework, distributions in _IMPORTS.items():
        if spec.holds(framework):
            needs = tuple(f"import:{name}" for name in distributions)
            yield Check(f"libtpu:{framework}", (framework,), needs, level="compiled", compiler=framework)


def steps(spec: Spec) -> Iterator[Check]:
    if spec.holds("jax", "flax"):
        yield compiled.check("compile:flax", "jax", ("import:flax", "import:optax"), ("flax_training",))
    if spec.holds("torch-xla"):
        yield compiled.check("compile:torch_xla", "torch_xla", subjects=("torch_xla_training",))


@planned_by(runtimes)
def test_own_libtpu_describes_the_accelerator(trial: Trial) -> None:
    (framework,) = trial.check.subjects
    found = compiled.described(trial, "compiling.describe", framework=framework)
    user, libtpu = causes.client(trial.spec, framework), causes.release(trial.spec, framework)
    devices = f"{found['count']} {found['kinds'][0]} device(s)"
    trial.passed(f"{user} loads {libtpu}, which describes {found['topology']} as {devices}.")


@planned_by(steps)
def test_training_step_compiles(trial: Trial) -> None:
    (module,) = trial.check.subjects
    compiled.step(trial, f"{module}.compile_step", problem=problem.make(compiled.devices(trial).count))
