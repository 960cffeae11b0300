"""A fix as a value: what it installs, removes, sets or creates. It becomes a command only to be printed."""

import shlex
from collections.abc import Iterable, Iterator

import msgspec
from packaging.requirements import Requirement

from tpuenv._internal.logs.demands import requirement
from tpuenv._internal.model.finding import Finding

CPU_TORCH = "--extra-index-url=https://download.pytorch.org/whl/cpu"
ANY_TYPE, ANY_RUNTIME = "TYPE", "RUNTIME"
"""These stand in a command for what the report doesn't say of the machine."""


class Fix(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    python: str = ""
    """It makes a new environment with this Python, and installs into that."""
    removes: tuple[str, ...] = ()
    installs: tuple[str, ...] = ()
    holds: tuple[str, ...] = ()
    """These bounds only keep the installer from moving other packages too far."""
    in_step_with: str = ""
    """What it installs gets the minor release of this package, which the command looks up."""
    upgrade: bool = False
    options: tuple[str, ...] = ()
    unsets: tuple[str, ...] = ()
    sets: dict[str, str] = {}
    appends: dict[str, str] = {}
    """The flag that each of these variables gets after those that it has."""
    creates: tuple[str, str] | None = None
    """The accelerator type and the runtime version of a new TPU VM."""
    target: str = ""
    """It runs the program in this shipped target."""
    runs: str = ""
    """Any other command."""
    advice: str = ""
    """What no command can do, such as a change to the program. It is printed as a comment."""

    @property
    def requirements(self) -> dict[str, Requirement]:
        wanted = filter(None, map(requirement, (*self.holds, *self.installs)))
        return {one.name: one for one in wanted}

    def command(self, *, in_notebook: bool = False) -> str:
        if in_notebook and (self.unsets or self.sets or self.appends):
            # A notebook's shell commands run in a child process, whose variables the kernel never sees.
            return f"{'; '.join(self._statements())}  # Restart the kernel, and run this first."
        steps = " && ".join(self._steps(in_notebook))
        return f"{steps}  # {self.advice}".strip() if self.advice else steps

    def _steps(self, in_notebook: bool) -> Iterator[str]:
        if self.python:
            # The folder has a name of its own, since uv would replace a `.venv` that is there.
            folder = f"venv-{self.python}"
            yield shlex.join(["uv", "venv", "--python", self.python, folder])
            yield shlex.join([".", f"{folder}/bin/activate"])
        if self.removes:
            yield shlex.join(["pip", "uninstall", "-y", *self.removes])
        if self.installs:
            yield self._install()
        if self.unsets:
            yield shlex.join(["unset", *self.unsets])
        if self.sets:
            yield shlex.join(["export", *(f"{name}={value}" for name, value in self.sets.items())])
        for name, flag in self.appends.items():
            yield f'export {name}="${name} {flag}"'
        if self.creates:
            flags = "--accelerator-type={} --version={}".format(*self.creates)
            yield f"gcloud compute tpus tpu-vm create NAME {flags}"
        if self.target and in_notebook:
            yield f"tpuenv install {self.target} --prefix ~/tpuenv"
        elif self.target:
            yield f"tpuenv run {self.target} -- python train.py"
        if self.runs:
            yield self.runs

    def _install(self) -> str:
        needs_uv = self.python or "--resolution=lowest" in self.options
        words = ["uv pip install" if needs_uv else "pip install", *(["--upgrade"] if self.upgrade else [])]
        if self.in_step_with:
            minor = f"$(pip show {self.in_step_with} | grep -oP '^Version: \\K\\d+\\.\\d+')"
            words += [f'"{name}=={minor}.*"' for name in self.installs]
        else:
            words += map(shlex.quote, self.installs)
        holds = [line for line in dict.fromkeys(self.holds) if line not in self.installs]
        return " ".join([*words, *map(shlex.quote, (*holds, *self.options))])

    def _statements(self) -> Iterator[str]:
        yield "import os"
        yield from (f"os.environ.pop({name!r}, None)" for name in self.unsets)
        yield from (f"os.environ[{name!r}] = {value!r}" for name, value in self.sets.items())
        for name, flag in self.appends.items():
            yield f"os.environ[{name!r}] = os.environ.get({name!r}, '') + {' ' + flag!r}"


def of_set(arguments: Iterable[str]) -> Fix:
    """Sorts the arguments that install a framework's matched set. Its bounds on NumPy and SciPy only hold."""
    installs, holds, options = [], [], []
    for argument in arguments:
        if argument.startswith(("-", "https:")):
            options.append(argument)
        elif argument.startswith(("numpy", "scipy")):
            holds.append(argument)
        else:
            installs.append(argument)
    return Fix(installs=tuple(installs), holds=tuple(holds), options=tuple(options))


class Draft(Finding, frozen=True, kw_only=True):
    """A finding whose fix is still to be chosen."""

    fix: str = ""
    fixes: tuple[Fix, ...] = ()
    """The candidates, best first."""
