"""What a notebook's cells install."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from tpuenv._internal.requirements import requirements_file
from tpuenv._internal.requirements.commands.shell import Shell
from tpuenv._internal.requirements.declared import Dependencies

_SHELL_CELL = re.compile(r"\s*%%(?:bash|sh|shell|script (?:ba)?sh)\b")
# IPython takes a bare `pip` for `%pip`.
_COMMAND = re.compile(r"!\s*|%(?=(?:pip|uv|conda|mamba) )|(?=pip3? (?:un)?install )")
_TEXT_VARIABLE = re.compile(r"""(\w+)\s*=\s*(["'])([^"']*)\2""")


def read(
    path: Path, cells: Mapping[int, str], declared: Dependencies, read_folders: Callable[[], None]
) -> bool:
    """Says whether any cell installs something."""
    declared.opening(path)
    shell = Shell(declared, lambda name: path.parent / name)
    for number, cell in cells.items():
        origin, is_shell = f"{path}, cell {number}", _SHELL_CELL.match(cell)
        for _, line in requirements_file.logical_lines(cell):
            if command := _COMMAND.match(line):
                # IPython puts a Python variable in for `{NAME}` as well as for `$NAME`.
                shell.run(origin, re.sub(r"(?<!\$)\{(\w+)\}", r"${\1}", line[command.end() :]))
            elif is_shell and not line.startswith("%%"):
                shell.run(origin, line)
            elif assigned := _TEXT_VARIABLE.fullmatch(line):
                shell.variables[assigned[1]] = assigned[3]
    read_folders()
    return shell.installs > 0
