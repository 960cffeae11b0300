"""Times `tpuenv run -- true` in the sandbox with nothing changed, beside `tpuenv --version`."""

import os
import resource
import statistics
from collections.abc import Sequence
from pathlib import Path

from ci.bench.measure import TPUENV, timed
from tpuenv._internal.cache.directory import Cache

REPEATS = 21
PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "app"
version = "1.0"
dependencies = ["jax"]
"""


def _wall_and_cpu(command: Sequence[str], folder: Path) -> tuple[float, float]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    wall = timed(command, cwd=folder)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    commands = {
        "--version": [*TPUENV, "--version"],
        "run": [*TPUENV, "run", "mine", "--engine=sandbox", "--no-tpu", "--", "true"],
    }
    with Cache().scratch() as work:
        os.environ["TPUENV_HOME"] = f"{work}/home"
        project = work / "project"
        (project / "src/app").mkdir(parents=True)
        (project / "src/app/__init__.py").touch()
        (project / "pyproject.toml").write_text(PROJECT)
        # The first run builds and unpacks, so it doesn't count.
        timed([*TPUENV, "new", "mine", "--from=jax-only", "-r", "."], commands["run"], cwd=project)
        # The commands take turns, so that a busy spell of the machine slows both.
        rounds = [[_wall_and_cpu(one, project) for one in commands.values()] for _ in range(REPEATS)]
    for name, times in zip(commands, zip(*rounds, strict=True), strict=True):
        wall, cpu = map(statistics.median, zip(*times, strict=True))
        print(f"`tpuenv {name}` takes {wall:.3f} s, and {cpu:.3f} s of CPU time.")


if __name__ == "__main__":
    main()
