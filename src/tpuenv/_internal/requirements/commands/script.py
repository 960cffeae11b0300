"""What a shell script installs."""

import re
from collections.abc import Callable
from pathlib import Path

from tpuenv._internal.requirements import requirements_file
from tpuenv._internal.requirements.commands.shell import Shell
from tpuenv._internal.requirements.declared import Dependencies


def is_script(path: Path, text: str) -> bool:
    return path.suffix.lower() == ".sh" or bool(re.match(r"#!.*\b(ba|z)?sh\b", text))


def read(path: Path, text: str, declared: Dependencies, read_folders: Callable[[], None]) -> None:
    declared.opening(path)
    Shell(declared, lambda name: path.parent / name).script(str(path), text)
    read_folders()


def read_apt_list(path: Path, declared: Dependencies) -> None:
    shell = Shell(declared, Path)
    for number, line in requirements_file.logical_lines(requirements_file.text_of(path)):
        shell.run(f"{path}:{number}", f"apt-get install {line}")
