"""`tpuenv diff` and `tpuenv bisect`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tpuenv import api
from tpuenv._internal.utils import ui
from tpuenv.cli import common
from tpuenv.cli.common import Arguments, Result

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands

_SIDE = "a target, a lock, an installed environment or a list of packages"


def register(commands: "Commands") -> None:
    summary = "show what differs between two environments, the TPU stack first"
    parser = common.command(commands, "diff", diff, summary, "tpuenv diff colab freeze.txt")
    parser.add_argument("a", help=_SIDE)
    parser.add_argument("b", help="another")
    parser = common.command(
        commands,
        "bisect",
        bisect,
        "find the smallest set of changes that breaks an environment",
        "tpuenv bisect worked.txt broken.txt -- python -c 'import flax'",
        "tpuenv bisect 2024-03-19 2024-05-15 --python 3.10 --with jax==0.4.23 --with flax",
    )
    add = parser.add_argument
    add("good", help=f"{_SIDE}; or a date")
    add("bad", help="another")
    common.takes_command(parser)
    add("--target", help="for dates: whose requirements; default: your only target")
    add(
        "--with",
        dest="wanted",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="for dates; repeatable",
    )
    add("--python", metavar="3.X", help="where the sides don't say; default: 3.12")
    add("--timeout", type=common.positive, metavar="SECONDS", help="a longer run has failed; default: 600")
    add("--restart", action="store_true", help="forget the trials of an interrupted run")


def _rows(changes: "Sequence[api.Change]") -> list[tuple[str, str, str]]:
    return [(ui.display(change.name), change.before or "-", change.after or "-") for change in changes]


def diff(arguments: Arguments) -> Result:
    changes = api.diff(arguments.a, arguments.b, log=sys.stderr).changes
    the_same = [("the same", "", "")]
    stack = _rows([change for change in changes if change.stack]) or the_same
    rest = _rows([change for change in changes if not change.stack]) or the_same
    rows = [("TPU STACK", arguments.a, arguments.b), *stack, ("", "", ""), ("OTHER PACKAGES", "", ""), *rest]
    return Result({"changes": common.plain_data(changes)}, common.table(rows))


def bisect(arguments: Arguments) -> Result:
    found = api.bisect(
        arguments.good,
        arguments.bad,
        arguments.command,
        target=arguments.target,
        requirements=arguments.wanted,
        python=arguments.python,
        timeout=arguments.timeout,
        restart=arguments.restart,
        log=sys.stderr,
    )
    lines = [found.failure, "", common.table([("CULPRIT", "GOOD", "BAD"), *_rows(found.culprits)]), ""]
    if found.needed:
        lines.append(f"That also moves {', '.join(change.name for change in found.needed)}.")
    lines.append(f"Found in {ui.count(found.trials, 'trial')}.")
    data = {
        "culprits": found.culprits,
        "needed": found.needed,
        "failure": found.failure,
        "trials": found.trials,
    }
    return Result(common.plain_data(data), "\n".join(lines))
