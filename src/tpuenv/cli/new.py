"""`tpuenv new`."""

import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpuenv import api
from tpuenv._internal.utils import ui
from tpuenv.cli import common
from tpuenv.cli.common import Arguments, Result

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands


MAX_LISTED = 12


def register(commands: "Commands") -> None:
    parser = common.command(
        commands,
        "new",
        run,
        "write and lock a target of your own, from a project's requirements",
        "tpuenv new my-model --from tpu-vm-v4 -r .",
        "tpuenv new my-model --from jax-only -r pyproject.toml --extra train",
        "tpuenv new as-it-was --from colab --freeze freeze.txt",
    )
    add = parser.add_argument
    add("name")
    add("--from", dest="parent", required=True, metavar="TARGET", help="the target to extend")
    add(
        "-r",
        "--requirements",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="the project's folder, or its requirements, pyproject.toml, setup.py, lock file, "
        "environment.yml, Dockerfile or notebook",
    )
    add("--extra", action="append", default=[], help="an extra or a dependency group; repeatable")
    add("--freeze", type=Path, metavar="FILE", help="the package list of a machine that works")
    add("--nearest", action="store_true", help="take the nearest thing in place of what can't work")
    add(
        "--without",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="keep it out, whoever asks; repeatable",
    )
    add(
        "--from-index",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="take it from the index, in place of its address; repeatable",
    )
    add("--copy", action="store_true", help="write the dependencies into the target, and follow no file")
    add("--python", default="", metavar="3.X", help="default: the project's, or the one that suits it best")
    add("--accelerator", default="", metavar="TYPE", help="default: the parent's")
    add(
        "--as-of", type=common.date, metavar="DATE", help="default: the parent's, or later if a line needs it"
    )
    add("--system-package", action="append", default=[], metavar="NAME", help="from Debian; repeatable")
    add("--no-lock", action="store_true", help="only write the target, with no network and no checks")
    add(
        "--overwrite", action="store_true", help="replace an earlier target's dependencies, and keep the rest"
    )


def run(arguments: Arguments) -> Result:
    try:
        made = api.new(
            arguments.name,
            arguments.parent,
            requirements=arguments.requirements,
            extras=arguments.extra,
            freeze=arguments.freeze,
            nearest=arguments.nearest,
            without=arguments.without,
            python=arguments.python,
            accelerator=arguments.accelerator,
            as_of=arguments.as_of,
            system_packages=arguments.system_package,
            no_lock=arguments.no_lock,
            overwrite=arguments.overwrite,
            copy=arguments.copy,
            from_index=arguments.from_index,
            log=sys.stderr,
        )
    except api.Refused as error:
        return Result({"refusals": common.plain_data(error.refusals)}, error=error)
    data: dict[str, Any] = {"name": made.name, "path": str(made.path), "notes": made.notes}
    data["refusals"] = common.plain_data(made.changed)
    data |= {"python": made.python, "asked": made.asked, "follows": made.follows}
    data |= {"packages": made.packages, "not_carried": made.not_carried}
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
            "The target follows the project's dependencies. After a change to them, run `tpuenv lock`."
        )
    if made.versions is None:
        lines += [f"Wrote {made.path}.", f"Next: tpuenv lock {made.name}"]
        return Result(data, "\n".join(lines))
    data |= {"versions": made.versions, "stack_changes": common.plain_data(made.stack_changes)}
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
