"""Measures doctor in a closed loop: build an environment, move one package, paste the fix, try again."""

import argparse
import datetime
import random
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from ci import environments
from ci.environments import Environment
from tpuenv import api
from tpuenv._internal.compat import companions, matched, releases

_WITH_JAX = """
import os, tempfile
import chex, equinox, haiku, jax, jax.scipy.linalg, optax, orbax.checkpoint
import flax.linen as nn
x, key, model, adam = jax.numpy.ones((2, 2)), jax.random.PRNGKey(0), nn.Dense(2), optax.adamw(0.1)
params = model.init(key, x)
steps, _ = adam.update(jax.grad(lambda p: model.apply(p, x).sum())(params), adam.init(params), params)
chex.assert_tree_all_finite(optax.apply_updates(params, steps))
haiku.transform(lambda a: haiku.Linear(2)(a)).init(key, x)
equinox.filter_jit(equinox.nn.Linear(2, 2, key=key))(x)
orbax.checkpoint.PyTreeCheckpointer().save(tempfile.mkdtemp(dir=os.getcwd()) + "/step", {"x": x})
"""
_WITH_KERAS = """
import jax, keras
model = keras.Sequential([keras.layers.Dense(2)])
model.compile("adam", "mse")
model.train_on_batch(jax.numpy.ones((2, 2)), jax.numpy.ones((2, 2)))
"""
_WITH_TORCH = """
import torch, torch_xla, torchvision, accelerate, peft
from transformers import BertConfig, BertModel, Trainer
config = BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
model = peft.get_peft_model(BertModel(config), peft.LoraConfig(target_modules=["query"]))
model(torch.ones(1, 2, dtype=torch.long)).pooler_output.detach().numpy()
(torch.ones(2, device="xla") + 1).cpu()
"""


@dataclass(frozen=True)
class Project:
    framework: str
    oldest: str
    program: str
    requirements: tuple[str, ...]
    dependencies: tuple[str, ...]
    """The packages that the requirements bring, which may be moved too."""


_UNDER_JAX = ("jax", "jaxlib", "ml-dtypes", "numpy", "scipy")
_FLAX = ("chex", "dm-haiku", "equinox", "flax", "optax", "orbax-checkpoint")
_PROJECTS = {
    "flax": Project("jax", "0.4.18", _WITH_JAX, _FLAX, (*_UNDER_JAX, "etils", "jaxtyping", "tensorstore")),
    "keras": Project("jax", "0.4.26", _WITH_KERAS, ("keras",), _UNDER_JAX),
    "torch": Project(
        "torch-xla",
        "2.6",
        _WITH_TORCH,
        ("accelerate", "peft", "torchvision", "transformers"),
        ("huggingface-hub", "numpy", "tokenizers", "torch", "torch-xla"),
    ),
}
_ROUND = ("flax", "torch", "flax", "keras", "flax")
_BREAKS_IN_EACH = 4
_MOST_DRAWS = 12
_DAYS_MOVED = range(90, 3 * 365)


def _pins(freeze: str) -> dict[str, str]:
    return dict(line.lower().replace("_", "-").split("==") for line in freeze.split() if "==" in line)


def _build(project: Project, draw: random.Random, folder: Path) -> tuple[Environment, datetime.date] | None:
    """Installs the project as uv would have on a day soon after a release of its framework."""
    known = environments.jaxes() if project.framework == "jax" else matched.available(project.framework)
    version = draw.choice([version for version in known if version >= Version(project.oldest)])
    date = releases.table()[project.framework][version].date
    python = environments.python_for(project.framework, version)
    assert date and python
    day = date + datetime.timedelta(draw.randint(1, 14))
    if project.framework == "jax":
        frameworks = [f"jax=={version}", f"jaxlib=={matched.jaxlib_of(version)}"]
    else:
        frameworks = [f"torch-xla=={version}", f"torch=={version.major}.{version.minor}.*"]
    env = Environment(folder, python)
    if env.install(
        f"--exclude-newer={day}", *frameworks, *project.requirements, "packaging", "setuptools"
    ) and not env.failure(project.program):
        return env, day
    return None


def _other_releases(name: str, day: datetime.date, python: Version) -> list[Version]:
    """Lists the releases to which a package may be moved."""
    rows = companions.table()[name]
    found = [
        v
        for v in companions.available(name, python)
        if abs(((rows[v].date or day) - day).days) in _DAYS_MOVED
    ]
    if name == "torch":
        # Each torch brings gigabytes of CUDA, so only those that some environment has anyway are used.
        own = [matched.torch_of(v) for v in matched.available("torch-xla") if v >= Version("2.6")]
        return [version for version in found if version in own]
    return [version for version in found if name != "jax" or version in environments.jaxes()]


def _first_fix(env: Environment, failure: str) -> str:
    report = env.folder / "report.txt"
    report.write_text(f"Python {env.python}\n$ uv pip freeze\n{env.freeze()}\n{failure}")
    findings = api.doctor([report]).findings
    return findings[0].fix if findings else ""


def _left_alone(good: dict[str, str], broken: dict[str, str], fixed: dict[str, str]) -> bool:
    """Says whether jax stayed. One other framework package may move, if breaking had moved one."""
    frameworks = ("jax", "jaxlib", "torch", "torch-xla")
    moved = {name for name in frameworks if broken.get(name) != fixed.get(name)}
    was_mismatched = any(good.get(name) != broken.get(name) for name in frameworks)
    return not moved or (was_mismatched and len(moved) == 1 and "jax" not in moved)


def _outcome(env: Environment, project: Project, good: str, fix: str) -> str:
    broken = env.freeze()
    commands = [shlex.split(command, comments=True) for command in fix.split(" && ")]
    uses_uv = all(arguments[:2] == ["uv", "pip"] for arguments in commands) and "uv pip install" in fix
    if not uses_uv or any(part in fix for part in ("libtpu", "[tpu]", "://")):
        return "no fix to try"
    if any(env.uv(*arguments[1:]) is None for arguments in commands) or env.failure(project.program):
        return "still broken"
    return "fixed" if _left_alone(*map(_pins, (good, broken, env.freeze()))) else "moved the framework"


def _trials(
    project: Project, draw: random.Random, folder: Path, keep: Path | None
) -> Iterator[tuple[str, str]]:
    """Builds one environment, and gives the outcome and a description of each way of breaking it."""
    if not (built := _build(project, draw, folder)):
        return
    env, day = built
    good, breaks = env.freeze(), 0
    for _ in range(_MOST_DRAWS):
        name = draw.choice(
            [name for name in (*project.requirements, *project.dependencies) if name in _pins(good)]
        )
        if not (choices := _other_releases(name, day, env.python)):
            continue
        # Half the moves take along what the package needs, as a plain install does.
        is_alone = draw.random() < 0.5 or name == "torchvision"
        move = [f"{name}=={draw.choice(choices)}", *(["--no-deps"] if is_alone else [])]
        env.restore(good)
        if not env.install(*move) or not (failure := env.failure(project.program)):
            continue
        fix = _first_fix(env, failure)
        title = f"{project.framework} {_pins(good)[project.framework]}, {' '.join(move)}"
        if keep:
            (keep / f"{title}.txt").write_bytes((env.folder / "report.txt").read_bytes())
        yield _outcome(env, project, good, fix), f"{title}: {failure.strip().splitlines()[-1][:120]} -> {fix}"
        if (breaks := breaks + 1) == _BREAKS_IN_EACH:
            return


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ci.doctor_fixes", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=60, help="broken environments; default: 60")
    parser.add_argument("--only", choices=_PROJECTS, help="one kind of project")
    parser.add_argument("--keep", type=Path, help="a folder for the reports that doctor was given")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    draw = random.Random(options.seed)
    outcomes: Counter[str] = Counter()
    for turn in range(options.count):
        project = _PROJECTS[options.only or _ROUND[turn % len(_ROUND)]]
        with tempfile.TemporaryDirectory() as folder:
            for outcome, description in _trials(project, draw, Path(folder), options.keep):
                outcomes[outcome] += 1
                print(f"{outcome}: {description}", flush=True)
                if outcomes.total() == options.count:
                    print(", ".join(f"{count} {name}" for name, count in outcomes.most_common()))
                    return
    sys.exit(f"Only {outcomes.total()} environments could be built and broken.")


if __name__ == "__main__":
    main()
