"""`tpuenv new`."""

import textwrap

from tpuenv import api
from tpuenv._internal.options.targets import NewOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, keywords, pick

OPTIONS = NewOptions
EXAMPLES = (
    "tpuenv new my-model --from tpu-vm-v4 -r .",
    "tpuenv new my-model --from jax-only -r pyproject.toml --extra train",
    "tpuenv new as-it-was --from colab --freeze freeze.txt",
)
MAX_LISTED = 12


def run(arguments: Arguments) -> Result:
    try:
        made = api.new(**keywords(arguments))
    except api.Refused as error:
        return Result({"refusals": error.refusals}, error=error)
    data = pick(made, "name", "path", "notes", "python", "asked", "follows", "packages", "not_carried")
    data["refusals"] = made.changed
    lines = [*made.notes, *(f"Changed {one.briefly()}" for one in made.changed)]
    if made.not_carried:
        more = ["and more, which --json lists"] if made.not_carried[MAX_LISTED:] else []
        lines.append(f"Not carried over:{ui.indented([*made.not_carried[:MAX_LISTED], *more])}")
    if made.asked:
        chosen = ", ".join(f"{ui.display(name)}=={version}" for name, version in made.asked.items())
        lines += textwrap.wrap(
            f"On Python {made.python}: {chosen}.", 100, subsequent_indent="  ", break_on_hyphens=False
        )
    if made.packages:
        lines.append(f"Installed from the project: {', '.join(made.packages)}.")
    if made.follows:
        lines.append(
            "The target follows the project's dependencies. `tpuenv add` and `tpuenv remove` edit them."
        )
    if made.versions is None:
        lines += [f"Wrote {made.path}.", f"Next: tpuenv lock {made.name}"]
        return Result(data, "\n".join(lines))
    data |= pick(made, "versions", "stack_changes")
    moves = [
        f"{ui.display(x.name)} {x.before or 'new'} -> {x.after or 'removed'}" for x in made.stack_changes
    ]
    if moves:
        lines.append(f"The TPU stack moves, as a matched set: {', '.join(moves)}.")
    else:
        lines.append(f"The TPU stack is {made.parent}'s.")
    lines.append(f"Wrote {made.path} and its lock, with {ui.count(len(made.versions), 'package')}.")
    lines.append(f"Next: tpuenv certify {made.name}")
    return Result(data, "\n".join(lines))
