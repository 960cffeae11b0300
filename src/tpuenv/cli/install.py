"""`tpuenv install`, and `tpuenv export`."""

import os
import shlex
from typing import TYPE_CHECKING, Any

from tpuenv import api
from tpuenv._internal.utils import ui
from tpuenv.cli import certify, common
from tpuenv.cli.common import Arguments, Result

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands


def register(commands: "Commands") -> None:
    parser = common.command(
        commands,
        "install",
        install,
        "put a target's interpreter and wheels in a folder, with no container and no root",
        "tpuenv install --prefix /tmp/tpu",
        "tpuenv install kaggle-latest --prefix ~/tpu --certify",
    )
    common.add_image_options(parser, "default: the one that fits this machine's TPU", optional=True)
    add = parser.add_argument
    add("--prefix", type=common.place, required=True, metavar="DIR", help="gets bin/python")
    add("--no-kernel", action="store_true", help="leave out the Jupyter kernel and the cell magic")
    add("--exact", action="store_true", help="set aside the packages that you have added to the prefix")
    add("--certify", action="store_true", help="then run the smoke suite there")
    common.add_overwrite(parser)
    parser = common.command(
        commands,
        "export",
        export,
        "write a lock as pylock.toml, as a bundle that installs with no network, or as an SBOM",
        "tpuenv export colab --output pylock.toml",
        "tpuenv export kaggle-latest --format bundle --output /kaggle/working/bundle",
    )
    common.add_image_options(parser)
    add = parser.add_argument
    add("--format", choices=("pylock", "bundle", "cyclonedx"), default="pylock", help="default: pylock")
    add(
        "--output",
        type=common.output,
        metavar="PATH",
        help="default: pylock.toml, NAME-bundle or NAME.cdx.json",
    )
    add("--no-kernel", action="store_true", help="leave the Jupyter kernel out of a bundle")
    common.add_overwrite(parser)


def install(arguments: Arguments) -> Result:
    done = api.install(
        arguments.target,
        prefix=arguments.prefix,
        no_kernel=arguments.no_kernel,
        exact=arguments.exact,
        overwrite=arguments.overwrite,
        certify=arguments.certify,
        **common.image_options(arguments),
    )
    data: dict[str, Any] = {}
    lines = []
    if done.certified:
        certificate = certify.shown(done.certified)
        data, lines = certificate.data, [certificate.text]
    data |= {"name": done.name, "prefix": str(done.prefix), "python": str(done.python)}
    data |= {"lock": done.lock, "kernel": done.kernel}
    lines.append(f"{done.name}: {done.python}")
    if done.kernel:
        lines.append(f"Jupyter kernel: {done.kernel}")
    if done.magic:
        lines.append(f"For %%tpuenv cells: %run {shlex.quote(str(done.magic))}")
    return common.outcome(done, data, "\n".join(lines))


def export(arguments: Arguments) -> Result:
    done = api.export(
        arguments.target,
        format=arguments.format,
        output=arguments.output,
        overwrite=arguments.overwrite,
        no_kernel=arguments.no_kernel,
        **common.image_options(arguments),
    )
    text = f"Wrote {done.path}"
    if arguments.format == "bundle":
        text += f" ({ui.size(done.size)}). To install it: python {done.path}/install.py --prefix DIR"
    return common.outcome(done, {"name": done.name, "path": os.path.abspath(done.path)}, text)
