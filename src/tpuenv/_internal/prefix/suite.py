"""Running things in an installed environment: its smoke suite, or the user's command."""

import os
from collections.abc import Mapping
from pathlib import Path

from tpuenv._internal.engines.base import Container
from tpuenv._internal.model import machine
from tpuenv._internal.utils import process
from tpuenv._internal.utils.process import Outcome

_OF_ANOTHER_PYTHON = ("PYTHONHOME", "PYTHONPATH", "TPU_LIBRARY_PATH", "VIRTUAL_ENV")


def environment(prefix: Path, more: Mapping[str, str]) -> dict[str, str]:
    # The Python of an older prefix doesn't correct all of these by itself.
    variables = machine.corrected_variables(os.environ)
    inherited = {name: value for name, value in variables.items() if name not in _OF_ANOTHER_PYTHON}
    return inherited | {"PATH": f"{prefix}/bin{os.pathsep}{os.environ.get('PATH', '')}", **more}


def run(prefix: Path, container: Container) -> Outcome:
    """Runs a command as an engine would. With no TPU it has no network, where the system allows that."""
    isolation = [] if container.tpu else process.without_network()
    return process.watch([*isolation, *container.command], environment(prefix, container.env))
