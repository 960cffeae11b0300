"""What a shell script installs."""

import os
from collections.abc import Callable
from pathlib import Path

from tpuenv._internal.requirements import requirements_file
from tpuenv._internal.requirements.commands import applying
from tpuenv._internal.requirements.commands.disk import Disk
from tpuenv._internal.requirements.commands.flow import Flow
from tpuenv._internal.requirements.commands.shell import SHEBANG, Shell, Source
from tpuenv._internal.requirements.commands.state import State
from tpuenv._internal.requirements.commands.steps import Change
from tpuenv._internal.requirements.declared import Dependencies
from tpuenv.errors import InputError


def is_script(path: Path, text: str) -> bool:
    return path.suffix.lower() in (".sh", ".bash") or bool(SHEBANG.match(text))


def start(folder: Path, path: Path, declared: Dependencies) -> Flow:
    """Gives the state in which the file at `path` starts, on this machine and in `folder`."""
    disk = Disk(projects=(path.parent, declared.project_folder))
    for one in disk.projects:
        disk = disk.with_file(os.path.abspath(one), one)
    here, name = os.path.abspath(folder), os.path.abspath(path)
    return Flow(State(disk, here, {"0": name, "BASH_SOURCE": name, "PWD": here, "OSTYPE": "linux-gnu"}))


def read(path: Path, text: str, declared: Dependencies, read_folders: Callable[[], None]) -> None:
    declared.opening(path)
    # A script doesn't say where it is run from, so it is followed from both likely folders.
    folders = {os.path.abspath(folder): folder for folder in (path.parent, declared.project_folder)}
    flows = [start(folder, path, declared) for folder in folders.values()]
    with applying.limited(path):
        for flow in flows:
            Shell(flow, Source(str(path), 1)).script(text)
    chosen, *rivals = applying.best([flow.state.steps for flow in flows], declared)
    if rivals:
        raise InputError(
            f"{path} installs other packages when it is run in {path.parent} than in the project's folder.",
            'Start it with a line like `cd "$(dirname "$0")"`.',
        )
    applying.apply(flows[chosen].state.steps, declared, read_folders)


def read_apt_list(path: Path, declared: Dependencies) -> None:
    lines = requirements_file.logical_lines(requirements_file.text_of(path))
    steps = [Change(f"{path}:{number}", "apt", tuple(line.split())) for number, line in lines]
    applying.apply(steps, declared, lambda: None)
