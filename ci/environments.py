"""Real environments from uv alone, for measuring which releases work together. They have no libtpu."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from tpuenv._internal.compat import companions, matched, releases
from tpuenv._internal.engines.base import ON_CPU
from tpuenv._internal.resolver import resolver_errors
from tpuenv._internal.utils import process

_PYTHONS = (Version("3.11"), Version("3.12"))


def python_for(package: str, version: Version) -> Version | None:
    release = releases.table()[package][version]
    return next((python for python in _PYTHONS if matched.runs_on(release, python)), None)


def jaxes() -> list[Version]:
    """Lists the releases of jax that have a wheel, and whose jaxlib is still on the index."""
    return [
        jax
        for jax in matched.available("jax")
        if companions.find("jax", jax)
        and releases.find("jaxlib", matched.jaxlib_of(jax))
        and python_for("jax", jax)
    ]


class Environment:
    def __init__(self, folder: Path, python: Version) -> None:
        self.folder, self.python = folder, python
        self._offline = process.without_network()
        if not self._offline:
            sys.exit("The frameworks are run only with no network, and this machine allows no namespaces.")
        self._env = os.environ | ON_CPU | {"VIRTUAL_ENV": str(folder / "env"), "UV_NO_CONFIG": "1"}
        self._env |= {"KERAS_BACKEND": "jax", "HF_HUB_OFFLINE": "1"}
        self._env.pop("PYTHONDONTWRITEBYTECODE", None)
        if self.uv("venv", "--no-python-downloads", f"--python={python}", "env") is None:
            sys.exit(f"This needs python{python} on the path.")
        # torch_xla links against libpython, which is beside the interpreter's own library.
        base = (folder / "env/bin/python").resolve().parents[1]
        self._env["LD_LIBRARY_PATH"] = str(base / "lib")

    def uv(self, *arguments: str) -> str | None:
        """Gives uv's output, or None if it failed."""
        done = process.run([find_uv_bin(), *arguments], env=self._env, cwd=self.folder, check=False)
        return None if done.returncode else (done.stdout or done.stderr).decode()

    def install(self, *arguments: str) -> bool:
        return self.uv("pip", "install", "--only-binary=:all:", *arguments) is not None

    def would_install(self, *arguments: str) -> tuple[str, ...] | None:
        """Gives the pins that an install would add, or None if it has no answer."""
        plan = self.uv("pip", "install", "--only-binary=:all:", "--dry-run", *arguments)
        return None if plan is None else resolver_errors.to_install(plan.encode())

    def freeze(self) -> str:
        return self.uv("pip", "freeze") or ""

    def restore(self, freeze: str) -> None:
        (self.folder / "good.txt").write_text(freeze)
        # Removing `orbax`, which an old flax brings, takes files of orbax-checkpoint's along.
        self.uv("pip", "sync", "--reinstall-package=orbax-checkpoint", "good.txt")

    def failure(self, script: str, ahead: Sequence[Path] = ()) -> str:
        """Runs a program with these folders first on the path, and gives its output if it fails."""
        command = [*self._offline, f"{self.folder}/env/bin/python", "-c", script]
        env = self._env | {"PYTHONPATH": os.pathsep.join(map(str, ahead))}
        status, output = process.with_deadline(command, env, 300, str(self.folder))
        return "" if status == 0 else output or f"Error: it ended with status {status}"
