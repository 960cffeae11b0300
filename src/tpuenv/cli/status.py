"""`tpuenv status`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from tpuenv import api
from tpuenv.cli import common
from tpuenv.cli.common import Arguments, Result

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands


def register(commands: "Commands") -> None:
    parser = common.command(
        commands,
        "status",
        run,
        "show where each target stands, and write badges and a page",
        "tpuenv status --output out/status",
        "tpuenv status out/certificates --output site --repository ghcr.io/you/tpuenv",
    )
    add = parser.add_argument
    add(
        "certificates",
        nargs="*",
        type=Path,
        metavar="PATH",
        help="files or folders; default: those stored here",
    )
    add("--output", type=Path, metavar="DIR", help="write index.html, badges/ and certificates/ there")
    add("--repository", help="where the images are published, for the commands on the page")
    common.add_overwrite(parser)


def run(arguments: Arguments) -> Result:
    found = api.status(
        arguments.certificates,
        output=arguments.output,
        repository=arguments.repository,
        overwrite=arguments.overwrite,
        log=sys.stderr,
    )
    listed = [
        {
            "name": one.name,
            "image": one.image,
            "state": one.state,
            "level": one.level,
            "digest": one.digest,
            "stale": bool(one.stale),
        }
        for one in found.targets
    ]
    rows = [(one.image, one.state, one.stale) for one in found.targets]
    text = common.table([("IMAGE", "STATE", ""), *rows])
    if found.output:
        text += f"\n\nPage: {found.output / 'index.html'}"
    return Result({"targets": listed, "output": str(found.output) if found.output else None}, text)
