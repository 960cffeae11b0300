"""`tpuenv add`."""

import os

from tpuenv import api
from tpuenv._internal.options.targets import AddOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Result, keywords, pick

OPTIONS = AddOptions
EXAMPLES = (
    "tpuenv add my-model einops 'flax>=0.10'",
    "tpuenv add my-model pytest-xdist --extra dev",
    "tpuenv add my-model wandb --file images/my-model.toml",
)


def run(arguments: Arguments) -> Result:
    return report(api.add(**keywords(arguments)))


def report(done: "api.EditResult") -> Result:
    lines = [f"{os.path.relpath(edit.path)}: {_described(edit)}" for edit in done.edits]
    if done.is_new:
        lines.append(f"{done.name}: locked, with {ui.count(len(done.versions), 'package')}")
    else:
        lines.append(f"{done.name}: locked, and {ui.count(len(done.changes), 'pin')} changed")
        lines += [f"  {x.name}: {x.before or 'new'} -> {x.after or 'removed'}" for x in done.changes]
    data = pick(done, "name", "edits", "changes", "versions", "notes", "warnings") | {"lock": done.digest}
    return Result(data, ui.plain("\n".join([*lines, *done.notes])))


def _described(edit: "api.Edit") -> str:
    if edit.before == edit.after:
        return f"has {edit.after} already"
    if edit.before and edit.after:
        return f"replaced {edit.before} with {edit.after}"
    return f"added {edit.after}" if edit.after else f"removed {edit.before}"
