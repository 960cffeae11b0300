"""What follows from a report as a whole: the machine, the framework, and commands that fit them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from tpuenv._internal.compat import matched, rules
from tpuenv._internal.compat.releases import LIBTPUS, STACK
from tpuenv._internal.doctor import projects, stacks
from tpuenv._internal.doctor.report import Report
from tpuenv._internal.doctor.solving import Solver
from tpuenv._internal.logs.versions import Certainty
from tpuenv._internal.model import accelerators
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.project import best_lock, shipped_locks

NEWEST = Version("999")
"""The nearest release to this one is always the newest."""

_CHIPS = {"v5e": "v5litepod", "v5 lite": "v5litepod", "v6 lite": "v6e"}
CPU_TORCH = "https://download.pytorch.org/whl/cpu"
_NEW_CHIPS = ("v5litepod", "v5p", "v6e", "tpu7x")
_COMPLETE_LIST = 25
_ONLY_IN_A_COMPLETE_LIST = {"opt-einsum", "mpmath"}
"""jax and torch need these, and only a complete list has them: nobody names them by hand."""
COLLECT = "(pip freeze; TPU_STDERR_LOG_LEVEL=0 python train.py) 2>&1 | tee report.txt | tpuenv doctor"


@dataclass
class Context:
    report: Report

    def has(self, package: str) -> bool:
        return package in self.report.versions.seen or package in self.report.versions.named

    @cached_property
    def python(self) -> Version | None:
        found = self.report.versions.get("python")
        return found if found and found.major == 3 else None

    @cached_property
    def installed(self) -> dict[str, Version]:
        return {name: Version(seen.version.public) for name, seen in self.report.versions.seen.items()}

    @cached_property
    def is_complete(self) -> bool:
        """Says whether the report lists every package, so that one that it lacks isn't installed."""
        listed = self.report.versions.at_least(Certainty.LISTED)
        is_long = len(listed) >= _COMPLETE_LIST or bool(listed.keys() & _ONLY_IN_A_COMPLETE_LIST)
        return is_long or "live" in self.report.hits

    @cached_property
    def involved(self) -> list[str]:
        """Names the packages that the tracebacks went through, innermost first."""
        return list(dict.fromkeys(map(projects.distribution, reversed(self.report.frames))))

    def solver(self, pins: Mapping[str, Version] | None = None) -> Solver:
        """Makes a solver over the installed packages, with the frameworks moved to `pins`."""
        return Solver({**self.installed, **(pins or {})}, self.python, self.is_complete)

    @cached_property
    def holding(self) -> list[str]:
        """Gives the arguments that keep an installer from moving a framework along with another package."""
        known = self.report.versions.at_least(Certainty.ASKED)
        held = ((name, known.get(name)) for name in ("jax", "jaxlib", "torch"))
        return [
            f"{name}=={version.public}" for name, version in held if version and not version.is_devrelease
        ]

    @cached_property
    def framework(self) -> str:
        """Names the framework that failed, as far as the report shows."""
        hits = [*self.report.hits.values(), *self.report.missing.values()]
        frames = [frame for hit in hits for frame in hit.frames]
        if "torch_xla" in frames or "jax" in frames:
            return "torch-xla" if "torch_xla" in frames else "jax"
        jax, libtpu = map(self.report.versions.get, ("jax", "libtpu"))
        own = jax and rules.runtime("jax", jax)
        # Where jax has its own libtpu, torch is the likelier of the two to be at fault.
        jax_is_cleared = not self.has("jax") or (own and libtpu and libtpu in own.specifier)
        if "torch-xla" in self.report.hits or (self.has("torch") and jax_is_cleared):
            return "torch-xla"
        return "jax"

    @cached_property
    def generation(self) -> str:
        machine = self.report.machine
        chip = machine.get("accelerator", "").partition("-")[0] or machine.get("chip", "").removeprefix("TPU")
        return _CHIPS.get(chip.strip().lower(), chip.strip().lower())

    @cached_property
    def accelerator(self) -> Accelerator | None:
        """Gives the accelerator that the report names, or else a single host with its chip."""
        table, size = accelerators.table(), self.report.machine.get("accelerator", "").partition("-")[2]
        alike = [
            row for name, row in table.items() if name.startswith(f"{self.generation}-") and row.hosts == 1
        ]
        return table.get(f"{self.generation}-{size}") or (alike[-1] if alike else None)

    @cached_property
    def facts(self) -> set[str]:
        """Names what holds for this report. The causes in `data/symptoms/` are scored by these names."""
        report = self.report
        found = {*report.hits, *(f"has:{name}" for name in (*report.versions.seen, *report.versions.named))}
        size, runtime = report.machine.get("accelerator", "").partition("-")[2], report.machine.get("runtime")
        is_old_python = self.python is not None and self.python < Version("3.11")
        derived = {
            "has:libtpu": any(map(self.has, LIBTPUS)),
            "has:tensorflow": "tensorflow" in found,
            "notebook": bool({"kaggle", "colab"} & found),
            "old-colab": "colab" in found and "kaggle" not in found and is_old_python,
            "new-chip": self.generation in _NEW_CHIPS,
            "slice": size.isdecimal() and int(size) > 8,
            "missing-name": bool(report.missing),
            "out-of-place": bool(self.solver().misfits(self.involved)),
        }
        if runtime and self.accelerator and self.accelerator.runtime_version:
            # v2 and v3 work with every old runtime version, and v4 also has versions named for it.
            old = self.generation in ("v2", "v3") or (self.generation == "v4" and "-v4-" in runtime)
            right = old or runtime == self.accelerator.runtime_version
            derived["right-runtime" if right else "wrong-runtime"] = True
        return found | {name for name, holds in derived.items() if holds}

    def target(self, suits: Callable[[Mapping[str, str]], bool] = lambda _: True) -> str | None:
        """Names the shipped target for this chip and platform, among those whose versions suit."""
        platform = next((name for name in ("kaggle", "colab") if name in self.facts), None)
        found = [lock for lock in shipped_locks() if self.framework in lock.versions and suits(lock.versions)]
        own = str(self.report.versions.get(self.framework))
        if not (platform or self.generation):
            found = [lock for lock in found if lock.versions[self.framework] == own] or found
        return best_lock(found, platform, self.generation).target if found else None

    def switch(self) -> str:
        """Gives the command that runs the program in a shipped target."""
        name = self.target()
        if "notebook" in self.facts:
            return f"tpuenv install {name} --prefix ~/tpuenv"
        return f"tpuenv run {name} -- python train.py"

    def _torch_xla(self) -> Version | None:
        """Chooses a torch_xla: the installed one, unless libtpu or the packages' dates match torch's."""
        torch, own, libtpu = map(self.installed.get, ("torch", "torch-xla", "libtpu"))
        if torch is None or (own and own.release[:2] == torch.release[:2]):
            return own
        partner = matched.nearest("torch-xla", Version(f"{torch.major}.{torch.minor}"), self.python)
        if own is None:
            return partner
        if libtpu:
            runtime = rules.runtime("torch-xla", partner)
            sides_with_torch = runtime is not None and libtpu in runtime.specifier
        else:
            days_off = self.solver().days_off
            sides_with_torch = self.is_complete and abs(days_off("torch")) < abs(days_off("torch-xla"))
        return partner if sides_with_torch and partner.release[:2] == torch.release[:2] else own

    def set_arguments(self, package: str, version: Version | None = None, runtime: bool = False) -> list[str]:
        """Gives the arguments that install a framework's matched set; by default, of the reported release.

        A machine that shows neither a libtpu nor a TPU gets no libtpu, unless `runtime` asks for it.
        """
        shows_tpu = self.generation or {"has:libtpu", "chips", "notebook", "no-libtpu"} & self.facts
        runtime = runtime or bool(shows_tpu) or not self.is_complete
        if package == "jax":
            version = version or self.installed.get("jax") or self.installed.get("jaxlib")
            return matched.jax_arguments(matched.nearest("jax", version, self.python), runtime)
        version, torch = version or self._torch_xla(), self.report.versions.get("torch")
        is_installed = self.installed.get("torch-xla") == version
        if version and is_installed and version < matched.available("torch-xla")[0]:
            # A torch_xla this old came from a bucket and not from the index, so it stays and torch moves.
            return [f"torch=={version.major}.{version.minor}.*", *filter(self.has, ["torchvision"])]
        also = filter(self.has, ("torchvision", "torchaudio"))
        version = matched.nearest("torch-xla", version, self.python)
        arguments = matched.torch_arguments(version, also, runtime, torch)
        # The index's own torch would bring gigabytes of CUDA to a machine that has done without.
        return [*arguments, f"--extra-index-url={CPU_TORCH}"] if torch and torch.local == "cpu" else arguments

    def install(self, package: str, version: Version | None = None, runtime: bool = False) -> str:
        return matched.pip_install(self.set_arguments(package, version, runtime))

    def matched_set(self, package: str) -> str:
        """Gives the command that installs a matched set or, with no version known, collects a report."""
        if whole := stacks.install(self.installed):
            return whole
        if "torch-tpu" in self.facts and not self.has("torch-xla"):
            return COLLECT
        family = ("jax", "jaxlib") if package == "jax" else ("torch", "torch-xla")
        return self.install(package) if any(map(self.report.versions.get, family)) else COLLECT

    def install_beside(self, *wanted: str) -> str:
        """Gives the command that installs these, and leaves the frameworks where they are."""
        return matched.pip_install(dict.fromkeys([*wanted, *self.holding]))

    def upgrade(self, packages: Sequence[str]) -> str:
        """Gives the command for packages that don't go together, of which the first is likeliest at fault."""
        if set(packages[:2]) & set(stacks.VLLM):
            return stacks.vllm(self.installed)
        sure = [name for name in packages[:2] if projects.is_known(name) or name in self.installed]
        movable = [name for name in sure if name not in STACK]
        if movable:
            return self.install_beside("--upgrade", *movable)
        return self.matched_set(self.framework) if sure else COLLECT
