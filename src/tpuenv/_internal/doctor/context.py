"""What follows from a report as a whole: its machine, its framework, and the facts that hold for it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import chips, companions, rules
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.doctor import projects
from tpuenv._internal.doctor.report import Report, symptoms
from tpuenv._internal.doctor.solving import Solver
from tpuenv._internal.logs.demands import requirement
from tpuenv._internal.logs.versions import Certainty
from tpuenv._internal.model import accelerators
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.project import best_lock, shipped_locks

_CHIPS = {"v5e": "v5litepod", "v5 lite": "v5litepod", "v6 lite": "v6e", "7x": "tpu7x"}
_GLIBCS = {"16.04": "2.23", "18.04": "2.27", "7": "2.17"}
"""The C library of each old Ubuntu and CentOS."""
_NEW_CHIPS = ("v5litepod", "v5p", "v6e", "tpu7x")
_COMPLETE_LIST = 25
_ONLY_IN_A_COMPLETE_LIST = {"opt-einsum", "mpmath"}
"""jax and torch need these, and only a complete list has them: nobody names them by hand."""


@dataclass
class Context:
    report: Report

    def has(self, package: str) -> bool:
        return package in self.report.versions.seen or package in self.report.versions.named

    @cached_property
    def shown(self) -> set[str]:
        """Names the packages that the report shows in any way: listed, named, or by a message of theirs."""
        report = self.report
        found = {*report.versions.seen, *report.versions.inexact, *report.mentioned, *report.requests}
        found |= {projects.distribution(module) for module, _ in report.missing}
        found |= {"jax", "torch-xla", "torch-tpu"} & report.hits.keys()
        for name, hit in report.hits.items():
            found.update(map(projects.distribution, hit.frames))
            found.update(symptoms()[name].shows if name in symptoms() else ())
        found |= {*self.involved, *report.versions.named, "pip"}
        return found | ({"jax", "torch"} & projects.with_implied(found))

    @cached_property
    def requested(self) -> dict[str, SpecifierSet]:
        """Gives the bounds of what an installer couldn't find."""
        found = {
            name: requirement(f"x{hit.groups.get('bounds', '')}")
            for name, hit in self.report.requests.items()
        }
        return {
            name: x.specifier if x and "===" not in str(x) else SpecifierSet() for name, x in found.items()
        }

    @cached_property
    def lacking(self) -> set[str]:
        """Names the packages that failed to load a whole module or library of another's."""
        hits = [hit for (_, name), hit in self.report.missing.items() if not name]
        hits += [hit for hit in self.report.hits.values() if "library" in hit.groups]
        found = {projects.distribution(frame) for hit in hits for frame in hit.frames[-1:]}
        return found | ({"torch"} if "no-library" in self.report.hits else set())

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
    def holding(self) -> tuple[str, ...]:
        """Gives the arguments that keep an installer from moving a framework along with another package."""
        known = self.report.versions.at_least(Certainty.ASKED)
        held = ((name, known.get(name)) for name in ("jax", "jaxlib", "torch"))
        # A build from a checkout is on no index, so a pin of it would stop the installer.
        return tuple(f"{name}=={x.public}" for name, x in held if x and not x.is_prerelease)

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
        if "torch-xla" in self.shown and (jax_is_cleared or "torch-xla" in self.report.hits):
            return "torch-xla"
        if "torch" in self.shown and "jax" not in self.shown:
            return "torch-xla"
        return "jax"

    @cached_property
    def generation(self) -> str:
        machine = self.report.machine
        chip = machine.get("accelerator", "").partition("-")[0] or machine.get("chip", "").removeprefix("TPU")
        return _CHIPS.get(chip.strip().lower(), chip.strip().lower())

    @cached_property
    def accelerator(self) -> Accelerator | None:
        """Gives the accelerator that the report names, with its size."""
        size = self.report.machine.get("accelerator", "").partition("-")[2]
        return accelerators.table().get(f"{self.generation}-{size}")

    @cached_property
    def runtime_version(self) -> str:
        """Gives the runtime version that Google lists for a VM with this chip, if there is one."""
        rows = (row for name, row in accelerators.table().items() if name.startswith(f"{self.generation}-"))
        return next((row.runtime_version for row in rows), "")

    @cached_property
    def glibc(self) -> Version | None:
        number = re.search(r"[\d.]+$", self.report.machine.get("glibc", ""))
        return Version(_GLIBCS.get(number[0], number[0])) if number else None

    @cached_property
    def older_than_chip(self) -> list[str]:
        """Names the failing framework, or its libtpu, if it came out before the chip."""
        present = [name for name in (self.framework, *LIBTPUS) if name in self.installed]
        if "libtpu" in present and "libtpu-nightly" in present:
            present.remove("libtpu-nightly")
        return [name for name in present if chips.is_too_old(name, self.installed[name], self.generation)]

    @cached_property
    def facts(self) -> set[str]:
        """Names what holds for this report. The causes in `data/symptoms/` are scored by these names."""
        report = self.report
        found = {*report.hits, *(f"has:{name}" for name in (*report.versions.seen, *report.versions.named))}
        size, runtime = report.machine.get("accelerator", "").partition("-")[2], report.machine.get("runtime")
        is_old_python = self.python is not None and self.python < Version("3.11")
        torch_xla = self.installed.get("torch-xla")
        derived = {
            "older-than-chip": bool(self.older_than_chip),
            "no-vm-runtime": bool(self.generation) and not self.runtime_version,
            "shows:torch-xla": "torch-xla" in self.shown,
            "recent-torch-xla": torch_xla.release >= (2, 8) if torch_xla else "torch-xla" in self.shown,
            "has:libtpu": any(map(self.has, LIBTPUS)),
            "has:tensorflow": "tensorflow" in found,
            "notebook": bool({"kaggle", "colab"} & found),
            "old-colab": "colab" in found and "kaggle" not in found and is_old_python,
            "new-chip": self.generation in _NEW_CHIPS,
            "slice": size.isdecimal() and int(size) > 8,
            "missing-name": bool(report.missing),
            "out-of-place": bool(self.solver().misfits(self.involved)),
        }
        if runtime and self.runtime_version:
            # v2 and v3 work with every old runtime version, and v4 also has versions named for it.
            old = self.generation in ("v2", "v3") or (self.generation == "v4" and "-v4-" in runtime)
            right = old or runtime == self.runtime_version
            derived["right-runtime" if right else "wrong-runtime"] = True
        return found | {name for name, holds in derived.items() if holds}

    def target(self, suits: Callable[[Mapping[str, str]], bool] = lambda _: True) -> str | None:
        """Names the shipped target for this chip and platform, among those whose versions suit."""
        platform = next((name for name in ("kaggle", "colab") if name in self.facts), None)
        found = [lock for lock in shipped_locks() if self.framework in lock.versions and suits(lock.versions)]
        # Only an image with the report's own stack could run its program.
        for stack in sorted(self.shown & set(companions.WHOLE_STACKS))[:1]:
            found = [lock for lock in shipped_locks() if stack in lock.versions and suits(lock.versions)]
        own = str(self.report.versions.get(self.framework))
        if not (platform or self.generation):
            found = [lock for lock in found if lock.versions.get(self.framework) == own] or found
        return best_lock(found, platform, self.generation).target if found else None
