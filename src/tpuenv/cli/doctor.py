"""`tpuenv doctor`."""

import os
import stat
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tpuenv import api
from tpuenv._internal.utils import ui
from tpuenv.cli import common
from tpuenv.cli.common import Arguments, Result

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands


_OUTCOMES = {
    "worked": "The first fix works.",
    "failed": "The first fix fails.",
    "not-tried": "Nothing was tried.",
}


def register(commands: "Commands") -> None:
    parser = common.command(
        commands,
        "doctor",
        run,
        "name the cause of a broken environment, and the fix",
        "tpuenv doctor",
        "tpuenv doctor freeze.txt train.log",
        "python train.py 2>&1 | tpuenv doctor",
    )
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="lists, logs, notebooks or reports; default: this machine")
    add("--python", metavar="PATH", help="the interpreter to examine; with files, as well as them")
    add("--try", dest="try_fix", action="store_true", help="see if the first fix works, and change nothing")
    add(
        "--deadline",
        type=common.positive,
        default=120,
        metavar="SECONDS",
        help="for each import; default: 120",
    )


def as_text(findings: "Sequence[api.Finding]") -> str:
    blocks = []
    for number, found in enumerate(findings, 1):
        lines = [f"{number}. {found.severity} ({found.kind}): {found.cause}"]
        lines += [f"   seen:   {line}" for line in found.evidence]
        if found.fix:
            lines.append(f"   fix:    {found.fix}")
        if found.check:
            lines.append(f"   check:  {found.check}")
        if found.target:
            lines.append(f"   target: {found.target} avoids it")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _is_piped() -> bool:
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (OSError, ValueError, AttributeError):
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def run(arguments: Arguments) -> Result:
    if arguments.files or arguments.python or arguments.try_fix or not _is_piped():
        found = api.doctor(
            arguments.files,
            python=arguments.python,
            deadline=arguments.deadline,
            try_fix=arguments.try_fix,
            log=sys.stderr,
        )
    else:
        found = api.doctor(stream=sys.stdin.buffer, deadline=arguments.deadline, log=sys.stderr)
    versions = ", ".join(f"{ui.display(name)} {version}" for name, version in found.versions.items())
    parts = [versions, as_text(found.findings)]
    if all(finding.severity == "note" for finding in found.findings):
        parts.append("No known fault.")
    data = {"findings": common.plain_data(found.findings), "versions": found.versions}
    if tried := found.trial:
        data["trial"] = common.plain_data(tried)
        installs = f" It installs {', '.join(tried.installs)}." if tried.installs else ""
        parts.append(f"{_OUTCOMES[tried.outcome]} {tried.detail}{installs} Your environment is unchanged.")
    return Result(data, "\n\n".join(part for part in parts if part), found.error)
