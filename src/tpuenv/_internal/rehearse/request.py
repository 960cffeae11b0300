"""What is to be rehearsed, and in which environment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from tpuenv._internal.engines.base import Container
from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.manifest import PREFIX, Framework, Manifest
from tpuenv._internal.options.rehearse import DEFAULT_PATIENCE, DEFAULT_TIMEOUT, Compiler
from tpuenv._internal.utils.process import Outcome

OLDEST = {"jax": Version("0.5.3"), "torch-xla": Version("2.6")}
"""The oldest releases that have run on the virtual TPU. jax 0.4.23 crashes as it loads the library."""


@dataclass(frozen=True, kw_only=True)
class Request:
    command: Sequence[str]
    accelerator: Accelerator
    folder: Path | None
    """The user's folder to run in. With none, the command is our own, and its writes need no discarding."""
    compiler: Compiler = "open"
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: int = DEFAULT_TIMEOUT
    patience: int = DEFAULT_PATIENCE
    """The seconds for which a command may only repeat itself."""
    unconfined: bool = False
    """Whether to go on where its writes can't be thrown away."""


@dataclass(frozen=True, kw_only=True)
class Environment:
    """An image, or a prefix."""

    name: str
    versions: Mapping[str, str]
    env: Mapping[str, str] = field(default_factory=dict)
    libtpus: Mapping[Framework, str] = field(default_factory=dict)
    """The path of each framework's libtpu, if the environment has them."""
    prefix: str = PREFIX
    run_image: Callable[[Container], Outcome] | None = None
    """A prefix has none."""

    @property
    def too_old(self) -> list[str]:
        """Lists its frameworks that may not run on the virtual TPU."""
        return [
            name for name, oldest in OLDEST.items() if Version(self.versions.get(name, str(oldest))) < oldest
        ]

    @property
    def best_compiler(self) -> Compiler:
        return "libtpu" if self.libtpus else "open"


def of_image(lock: Manifest, no_tpu: bool, run: Callable[[Container], Outcome]) -> Environment:
    libtpus = {} if no_tpu else {one.framework: one.path for one in lock.runtimes}
    return Environment(name=lock.target, versions=lock.versions, env=lock.env, libtpus=libtpus, run_image=run)


def of_prefix(lock: Manifest, prefix: Path) -> Environment:
    paths = {one.framework: f"{prefix}{one.path.removeprefix(PREFIX)}" for one in lock.runtimes}
    libtpus = {framework: path for framework, path in paths.items() if Path(path).exists()}
    return Environment(
        name=lock.target, versions=lock.versions, env=lock.env, libtpus=libtpus, prefix=str(prefix)
    )
