"""`tpuenv remove`."""

from tpuenv import api
from tpuenv._internal.options.targets import RemoveOptions
from tpuenv.cli.add import report
from tpuenv.cli.common import Arguments, Result, keywords

OPTIONS = RemoveOptions
EXAMPLES = ("tpuenv remove my-model einops", "tpuenv remove my-model ruff --extra dev")


def run(arguments: Arguments) -> Result:
    return report(api.remove(**keywords(arguments)))
