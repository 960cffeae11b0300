"""Measures doctor in a closed loop: build an environment, move one package, paste the first fix, try again.

The environments come from uv alone, as of a day in their jax's time, and have no libtpu.
"""

import argparse
import datetime
import os
import random
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from tpuenv import api
from tpuenv._ground.compat import companions, matched, releases
from tpuenv._ground.util import process
from tpuenv._means.engines.base import ON_CPU

_PYTHON = Version("{}.{}".format(*sys.version_info))
_IMPORTS = {
    "flax": "flax.linen",
    "optax": "optax",
    "chex": "chex",
    "orbax-checkpoint": "orbax.checkpoint",
    "dm-haiku": "haiku",
    "equinox": "equinox",
}
_BREAKS_IN_EACH = 6
_MOST_DRAWS = 14
_FAR = datetime.timedelta(days=270)


class Environment:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._env = os.environ | ON_CPU | {"VIRTUAL_ENV": str(folder / "env"), "UV_NO_CONFIG": "1"}
        self._env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.uv("venv", f"--python={sys.executable}", "env")

    def uv(self, *words: str) -> str | None:
        """Gives uv's output, or None if it failed."""
        done = process.run([find_uv_bin(), *words], env=self._env, cwd=self._folder, check=False)
        return None if done.returncode else done.stdout.decode()

    def freeze(self) -> str:
        return self.uv("pip", "freeze") or ""

    def restore(self, freeze: str) -> None:
        (self._folder / "good.txt").write_text(freeze)
        self.uv("pip", "sync", "good.txt")

    def failure(self) -> str:
        """Imports every library that is meant to be there, and gives the output if that fails."""
        script = f"import {', '.join(_IMPORTS.values())}"
        command = [*process.without_network(), f"{self._folder}/env/bin/python", "-c", script]
        status, output = process.with_deadline(command, self._env, 300, str(self._folder))
        return "" if status == 0 else output or "Error: it hung"

    def first_fix(self, failure: str) -> str:
        report = self._folder / "report.txt"
        report.write_text(f"Python {_PYTHON}\n$ uv pip freeze\n{self.freeze()}\n{failure}")
        findings = api.doctor([report]).findings
        return findings[0].fix if findings else ""


def _frameworks(freeze: str) -> set[str]:
    return {line for line in freeze.split() if line.startswith(("jax==", "jaxlib=="))}


def _trials(draw: random.Random, folder: Path) -> Iterator[tuple[str, str]]:
    """Builds one environment, and gives the outcome and a description of each way of breaking it."""
    jax = draw.choice([v for v in matched.available("jax", _PYTHON) if v >= Version("0.4.18")])
    day = (releases.table()["jax"][jax].date or datetime.date.min) + datetime.timedelta(draw.randint(1, 14))
    env, wanted = Environment(folder), [f"jax=={jax}", f"jaxlib=={matched.jaxlib_of(jax)}", *_IMPORTS]
    if env.uv("pip", "install", f"--exclude-newer={day}", *wanted) is None or env.failure():
        return
    good, breaks = env.freeze(), 0
    for _ in range(_MOST_DRAWS):
        name = draw.choice(list(_IMPORTS))
        far = [v for v, row in companions.table()[name].items() if _FAR < abs(row.date - day) < 4 * _FAR]
        moved = f"{name}=={draw.choice(far)}"
        env.restore(good)
        if env.uv("pip", "install", "--no-deps", moved) is None or not (failure := env.failure()):
            continue
        fix = env.first_fix(failure)
        if not fix.startswith("uv pip install") or "libtpu" in fix or "[tpu]" in fix:
            outcome = "no fix that keeps the framework"
        elif env.uv(*shlex.split(fix)[1:]) is None or env.failure():
            outcome = "still broken"
        else:
            outcome = "mended" if _frameworks(env.freeze()) == _frameworks(good) else "moved the framework"
        yield outcome, f"jax {jax}, {moved}: {failure.strip().splitlines()[-1][:120]} -> {fix}"
        if (breaks := breaks + 1) == _BREAKS_IN_EACH:
            return


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ci.mending", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=60, help="broken environments; default: 60")
    options = parser.parse_args()
    if not process.without_network():
        sys.exit("jax is run only with no network, and this machine allows no namespaces.")
    draw = random.Random(options.seed)
    outcomes: Counter[str] = Counter()
    for _ in range(options.count):
        with tempfile.TemporaryDirectory() as folder:
            for outcome, description in _trials(draw, Path(folder)):
                outcomes[outcome] += 1
                print(f"{outcome}: {description}", flush=True)
                if outcomes.total() == options.count:
                    print(", ".join(f"{count} {name}" for name, count in outcomes.most_common()))
                    return
    sys.exit(f"Only {outcomes.total()} environments could be built and broken.")


if __name__ == "__main__":
    main()
