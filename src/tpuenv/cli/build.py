"""`tpuenv build`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpuenv import api
from tpuenv._internal.utils import ui
from tpuenv.cli import common
from tpuenv.cli.common import Arguments, Result

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands


def register(commands: "Commands") -> None:
    parser = common.command(
        commands,
        "build",
        run,
        "write a target's image from its lock",
        "tpuenv build colab",
        "tpuenv build tpu-vm-v4 --output out/image",
        "tpuenv build tpu-vm-v4 --expect certificate.json",
    )
    common.add_image_options(parser)
    add = parser.add_argument
    add("--output", type=Path, metavar="DIR", help="write an OCI layout there")
    common.add_overwrite(parser)
    add("--push", metavar="REPOSITORY:TAG", help="push it, uncertified, under a tag of your own")
    add(
        "--load",
        action=argparse.BooleanOptionalAction,
        help="load it into Docker; the default if nothing else is asked",
    )
    add("--rebuild", action="store_true", help="make every layer again from the downloads")
    add("--expect", metavar="CERTIFICATE", help="rebuild, and compare with a certificate's file or digest")


def run(arguments: Arguments) -> Result:
    built = api.build(
        arguments.target,
        output=arguments.output,
        overwrite=arguments.overwrite,
        push=arguments.push,
        load=arguments.load,
        rebuild=arguments.rebuild,
        expect=arguments.expect or None,
        **common.image_options(arguments),
    )
    data: dict[str, Any] = {
        "name": built.name,
        "digest": built.digest,
        "size": built.size,
        "lock": built.lock,
        "no_tpu": built.no_tpu,
        "tag": built.tag,
        "layers": [common.layer_data(layer) for layer in built.layers],
    }
    lines = [f"{built.name}: {ui.size(built.size)} in {len(built.layers)} layers", built.digest]
    if built.expected:
        data |= {"expected": built.expected, "differences": common.plain_data(built.differences)}
        if built.ok:
            lines.append("The rebuild is the certified image, bit for bit.")
    if built.output:
        lines.append(f"OCI layout: {built.output}")
    if built.reference:
        data |= {"reference": built.reference, "uploaded_bytes": built.uploaded_bytes}
        lines.append(f"Pushed as {built.reference}, with {ui.size(built.uploaded_bytes)} uploaded")
    if built.tag:
        lines.append(f"In Docker as {built.tag}")
    return common.outcome(built, data, "\n".join(lines))
