"""The checks that run on the virtual TPU: the smoke suite's own, and a target's rehearsals."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from tpuenv._internal.layers.extras import SMOKE
from tpuenv._internal.model import accelerators
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.certificate import Check
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.rehearse import jaxlib
from tpuenv._internal.rehearse.request import Environment, Request
from tpuenv._internal.rehearse.stage import VirtualTpu
from tpuenv._internal.utils import ui
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import UnreachableError

# These frameworks take other paths when they see a chip, even as they are imported. The suite passes over
# a check whose packages the environment lacks.
_CHECKS = {
    "jax": ("topology:jax", "train:flax", "train:maxtext", "platform:vllm"),
    "torch-xla": ("topology:torch_xla", "spawn:torch_xla", "train:torch_xla"),
    "torch-tpu": ("train:torch_tpu",),
}


def suite_checks(
    environment: Environment,
    row: Accelerator,
    deadline: int | None,
    store: Store,
    os_path: Path,
    read: Callable[[Outcome], Sequence[Check]],
) -> list[Check]:
    """Runs the suite as it runs on hardware. No chip takes part, so its checks count as `simulated`."""
    if not any(name in environment.versions for name in _CHECKS):
        return []
    frameworks = [
        name for name in _CHECKS if name in environment.versions and name not in environment.too_old
    ]
    wanted = [check for name in frameworks for check in _CHECKS[name]]
    if "jax" in frameworks and "torch-xla" in frameworks:
        # torch_xla's kernels start jax too. The suite plans one of these, by the number of libtpus.
        wanted += ["pallas:torch_xla", "one-libtpu:torch_xla"]
    compiler = jaxlib.NONE
    if wanted:
        try:
            compiler = jaxlib.find(environment, store)
        except UnreachableError as error:
            ui.warn(
                f"only the imports run beside virtual chips, since their compiler is missing: {error.message}"
            )
            wanted = []
    # One process has the whole of a virtual slice, as it has on a real one with a single host.
    if row.hosts > 1:
        row = [one for one in accelerators.family(row.accelerator_type) if one.hosts == 1][-1]
    ui.say(f"Checking beside the chips of a virtual {row.accelerator_type}")
    command = [SMOKE, "--json", "--mode=hardware", f"--accelerator={row.accelerator_type}"]
    command += [f"--only={pattern}" for pattern in ("import:*", *wanted)]
    if deadline:
        command.append(f"--deadline={deadline}")
    tpu = VirtualTpu(environment, compiler, store, os_path)
    outcome = tpu.run(Request(command=command, accelerator=row, folder=None))
    if b"No module named 'smoke'" in outcome.stderr:
        ui.warn("no check ran beside virtual chips, since the engine can't mount this machine's folders")
        return []
    return [
        replace(
            one, name=f"virtual:{one.name}", level="simulated", message=f"On a virtual TPU: {one.message}"
        )
        for one in read(outcome)
    ]


def rehearsals(
    commands: Mapping[str, Sequence[str]],
    environment: Environment,
    row: Accelerator,
    folder: Path,
    store: Store,
    os_path: Path,
) -> list[Check]:
    if not commands:
        return []
    tpu = VirtualTpu(environment, jaxlib.find(environment, store), store, os_path)
    compiler = environment.best_compiler
    checks = []
    for name, command in commands.items():
        ui.say(f"Rehearsing {name} on a virtual {row.accelerator_type}")
        found = tpu.rehearse(
            Request(command=command, accelerator=row, folder=folder.resolve(), compiler=compiler)
        )
        fits = found.verdict == "fits"
        gibibytes = f"{found.peak_bytes / 2**30:.2f} of {found.limit_bytes / 2**30:.2f} GiB"
        figures = ("verdict", "compiler", "peak_bytes", "peak_low_bytes", "peak_high_bytes", "limit_bytes")
        check = Check(
            name=f"rehearse:{name}",
            status="passed" if fits else "failed",
            level="compiled" if compiler == "libtpu" else "simulated",
            duration=found.seconds,
            message=f"It fits, with {gibibytes}." if fits else f"{found.verdict}: {found.findings[0].cause}",
            evidence={"command": shlex.join(command), **{key: getattr(found, key) for key in figures}},
        )
        checks.append(check)
    return checks
