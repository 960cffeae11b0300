"""`tpuenv publish`."""

from pathlib import Path
from typing import TYPE_CHECKING

from tpuenv import api
from tpuenv._internal.utils import ui
from tpuenv.cli import common
from tpuenv.cli.common import Arguments, Result

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands, Parser


def register(commands: "Commands") -> None:
    parser = common.command(
        commands,
        "publish",
        run,
        "push a certified image as REPOSITORY:TARGET, with its certificates and SBOM",
        "tpuenv publish tpu-vm-v4 ghcr.io/you/tpuenv",
        "tpuenv publish colab us-docker.pkg.dev/project/images/tpuenv --key cosign.key",
    )
    common.add_image_options(parser)
    add = parser.add_argument
    add("repository", help="with no tag")
    add("--require", choices=common.LEVELS, default="simulated", help="refuse below this level")
    add(
        "--certificate",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="one from another machine; repeatable",
    )
    add_signing_options(parser)


def add_signing_options(parser: "Parser") -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--key", help="sign with this cosign key")
    either.add_argument("--keyless", action="store_true", help="sign with this CI job's Sigstore identity")


def run(arguments: Arguments) -> Result:
    done = api.publish(
        arguments.target,
        arguments.repository,
        require=arguments.require,
        certificates=arguments.certificate,
        key=arguments.key,
        keyless=arguments.keyless,
        **common.image_options(arguments),
    )
    data = {
        "reference": done.reference,
        "dated_reference": done.dated_reference,
        "digest": done.digest,
        "level": done.level,
        "uploaded_bytes": done.uploaded_bytes,
        "signed": done.signed,
    }
    state = "signed" if done.signed else "unsigned"
    lines = [
        f"{done.reference}: {done.level}, {state}, {ui.size(done.uploaded_bytes)} uploaded",
        f"{done.dated_reference} will always be this image",
        done.digest,
    ]
    return Result(data, "\n".join(lines))
