"""The checks that run on the virtual TPU: the smoke suite's own, and a target's rehearsals."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from tpuenv._internal.certify import smoke_suite
from tpuenv._internal.model import accelerators
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.certificate import Check
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.rehearse import jaxlib
from tpuenv._internal.rehearse.report import Report
from tpuenv._internal.rehearse.request import Environment, Request
from tpuenv._internal.rehearse.stage import VirtualTpu
from tpuenv._internal.utils import ui
from tpuenv.errors import UnreachableError

# These frameworks take other paths when they see a chip, even as they are imported. The suite passes over
# a check whose packages the environment lacks.
_CHECKS = {
    "jax": ("topology:jax", "train:flax", "train:maxtext", "platform:vllm"),
    "torch-xla": ("topology:torch_xla", "spawn:torch_xla", "train:torch_xla"),
    "torch-tpu": ("train:torch_tpu",),
}


@dataclass(frozen=True)
class Checker:
    environment: Environment
    store: Store
    project: Project

    @cached_property
    def _jaxlib(self) -> jaxlib.Jaxlib:
        return jaxlib.find(self.environment, self.store)

    def _tpu(self, compiler: jaxlib.Jaxlib) -> VirtualTpu:
        return VirtualTpu(self.environment, compiler, self.store, self.project.os_path)

    def suite(self, row: Accelerator, deadline: int | None) -> Iterator[Check]:
        """Runs the suite as it runs on hardware. No chip takes part, so its checks count as `simulated`."""
        if not any(name in self.environment.versions for name in _CHECKS):
            return
        wanted = _device_checks(self.environment)
        try:
            compiler = self._jaxlib if wanted else jaxlib.NONE
        except UnreachableError as error:
            ui.warn(
                f"only the imports run beside virtual chips, since their compiler is missing: {error.message}"
            )
            wanted, compiler = [], jaxlib.NONE
        # One process has the whole of a virtual slice, as it has on a real one with a single host.
        if row.hosts > 1:
            row = [one for one in accelerators.family(row.accelerator_type) if one.hosts == 1][-1]
        ui.say(f"Checking beside the chips of a virtual {row.accelerator_type}")
        command = smoke_suite.command("hardware", row, deadline, only=["import:*", *wanted])
        outcome = self._tpu(compiler).run(Request(command=command, accelerator=row, folder=None))
        if b"No module named 'smoke'" in outcome.stderr:
            ui.warn("no check ran beside virtual chips, since the engine can't mount this machine's folders")
            return
        for one in smoke_suite.checks(outcome, "hardware", is_selection=True):
            message = f"On a virtual TPU: {one.message}"
            yield replace(one, name=f"virtual:{one.name}", level="simulated", message=message)

    def rehearsals(self, commands: Mapping[str, Sequence[str]], row: Accelerator) -> Iterator[Check]:
        folder, compiler = self.project.folder.resolve(), self.environment.best_compiler
        for name, command in commands.items():
            ui.say(f"Rehearsing {name} on a virtual {row.accelerator_type}")
            request = Request(command=command, accelerator=row, folder=folder, compiler=compiler)
            yield _as_check(name, request, self._tpu(self._jaxlib).rehearse(request))


def _device_checks(environment: Environment) -> list[str]:
    frameworks = [
        name for name in _CHECKS if name in environment.versions and name not in environment.too_old
    ]
    wanted = [check for name in frameworks for check in _CHECKS[name]]
    if "jax" in frameworks and "torch-xla" in frameworks:
        # torch_xla's kernels start jax too. The suite plans one of these, by the number of libtpus.
        wanted += ["pallas:torch_xla", "one-libtpu:torch_xla"]
    return wanted


def _as_check(name: str, request: Request, found: Report) -> Check:
    fits = found.verdict == "fits"
    gibibytes = f"{found.peak_bytes / 2**30:.2f} of {found.limit_bytes / 2**30:.2f} GiB"
    figures = ("verdict", "compiler", "peak_bytes", "peak_low_bytes", "peak_high_bytes", "limit_bytes")
    return Check(
        name=f"rehearse:{name}",
        status="passed" if fits else "failed",
        level="compiled" if request.compiler == "libtpu" else "simulated",
        duration=found.seconds,
        message=f"It fits, with {gibibytes}." if fits else f"{found.verdict}: {found.findings[0].cause}",
        evidence={"command": shlex.join(request.command), **{key: getattr(found, key) for key in figures}},
    )
