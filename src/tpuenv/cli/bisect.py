"""`tpuenv bisect`."""

from tpuenv import api
from tpuenv._internal.options.diagnostics import BisectOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, keywords, pick, table
from tpuenv.cli.diff import change_rows

OPTIONS = BisectOptions
EXAMPLES = (
    "tpuenv bisect worked.txt broken.txt -- python -c 'import flax'",
    "tpuenv bisect 2024-03-19 2024-05-15 --python 3.10 --with jax==0.4.23 --with flax",
)


def run(arguments: Arguments) -> Result:
    found = api.bisect(**keywords(arguments))
    lines = [found.failure, "", table([("CULPRIT", "GOOD", "BAD"), *change_rows(found.culprits)]), ""]
    if found.needed:
        lines.append(f"That also moves {', '.join(change.name for change in found.needed)}.")
    lines.append(f"Found in {ui.count(found.trials, 'trial')}.")
    data = pick(found, "culprits", "needed", "failure", "trials")
    return Result(data, "\n".join(lines))
