"""`tpuenv doctor`."""

import os
import stat
import sys
from collections.abc import Sequence

from tpuenv import api
from tpuenv._internal.options.diagnostics import DoctorOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, keywords, pick

OPTIONS = DoctorOptions
EXAMPLES = ("tpuenv doctor", "tpuenv doctor freeze.txt train.log", "python train.py 2>&1 | tpuenv doctor")
_OUTCOMES = {
    "worked": "The first fix works.",
    "failed": "The first fix fails.",
    "not-tried": "Nothing was tried.",
}


def as_text(findings: "Sequence[api.Finding]") -> str:
    blocks = []
    for number, found in enumerate(findings, 1):
        lines = [f"{number}. {found.severity} ({found.kind}): {found.cause}"]
        lines += [f"   seen:   {line}" for line in found.evidence]
        if found.fix:
            lines.append(f"   fix:    {found.fix.removeprefix('# ')}")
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
    reads_input = not (arguments.files or arguments.python or arguments.try_fix) and _is_piped()
    found = api.doctor(**keywords(arguments), stream=sys.stdin.buffer if reads_input else None)
    versions = ", ".join(f"{ui.display(name)} {version}" for name, version in found.versions.items())
    parts = [versions, as_text(found.findings)]
    if all(finding.severity == "note" for finding in found.findings):
        parts.append("No known fault.")
    data = pick(found, "findings", "versions")
    if tried := found.trial:
        data["trial"] = tried
        installs = f" It installs {', '.join(tried.installs)}." if tried.installs else ""
        parts.append(f"{_OUTCOMES[tried.outcome]} {tried.detail}{installs} Your environment is unchanged.")
    return Result(data, "\n\n".join(part for part in parts if part), found.error)
