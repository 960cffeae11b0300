"""`tpuenv diff`."""

from collections.abc import Sequence

from tpuenv import api
from tpuenv._internal.options.diagnostics import DiffOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, keywords, table

OPTIONS = DiffOptions
EXAMPLES = ("tpuenv diff colab freeze.txt",)


def change_rows(changes: "Sequence[api.Change]") -> list[tuple[str, str, str]]:
    return [(ui.display(change.name), change.before or "-", change.after or "-") for change in changes]


def run(arguments: Arguments) -> Result:
    changes = api.diff(**keywords(arguments)).changes
    the_same = [("the same", "", "")]
    stack = change_rows([change for change in changes if change.stack]) or the_same
    rest = change_rows([change for change in changes if not change.stack]) or the_same
    rows = [("TPU STACK", arguments.a, arguments.b), *stack, ("", "", ""), ("OTHER PACKAGES", "", ""), *rest]
    return Result({"changes": changes}, table(rows))
