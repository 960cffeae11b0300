"""What is to be rehearsed, and the words that ask the virtual TPU's supervisor for it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.model.accelerators import Accelerator

DEFAULT_TIMEOUT = 1800
DEFAULT_PATIENCE = 5
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from smoke.virtual.supervisor import main; main(sys.argv[2])"
)


@dataclass(frozen=True, kw_only=True)
class Request:
    command: Sequence[str]
    accelerator: Accelerator
    folder: Path
    """The user's folder to run in."""
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: int = DEFAULT_TIMEOUT
    patience: int = DEFAULT_PATIENCE
    """The seconds for which a command may only repeat itself."""
    unconfined: bool = False
    """Whether to go on where its writes can't be thrown away."""


def supervisor(python: str, suite_parent: str, accelerator: Accelerator, **asked: object) -> list[str]:
    text = json.dumps({"accelerator": msgspec.to_builtins(accelerator), **asked})
    return [python, "-I", "-c", _START, suite_parent, text]


def command(request: Request, python: str, suite_parent: str, cache: str) -> list[str]:
    """`cache` is the folder that keeps compiled programs."""
    return supervisor(
        python,
        suite_parent,
        request.accelerator,
        command=list(request.command),
        env=dict(request.env),
        timeout=request.timeout,
        patience=request.patience,
        cache=cache,
    )
