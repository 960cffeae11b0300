"""`tpuenv install`."""

import shlex
from typing import Any

from tpuenv import api
from tpuenv._internal.options.images import InstallOptions
from tpuenv.cli.certify import shown
from tpuenv.cli.common import Arguments, Result, keywords, outcome, pick

OPTIONS = InstallOptions
EXAMPLES = ("tpuenv install --prefix /tmp/tpu", "tpuenv install kaggle-latest --prefix ~/tpu --certify")


def run(arguments: Arguments) -> Result:
    done = api.install(**keywords(arguments))
    data: dict[str, Any] = {}
    lines = []
    if done.certified:
        certificate = shown(done.certified)
        data, lines = certificate.data, [certificate.text]
    data |= pick(done, "name", "prefix", "python", "lock", "kernel")
    lines.append(f"{done.name}: {done.python}")
    if done.kernel:
        lines.append(f"Jupyter kernel: {done.kernel}")
    if done.magic:
        lines.append(f"For %%tpuenv cells: %run {shlex.quote(str(done.magic))}")
    return outcome(done, data, "\n".join(lines))
