"""`tpuenv verify`."""

import sys
from typing import TYPE_CHECKING

from tpuenv import api
from tpuenv._internal.utils import ui
from tpuenv.cli import common
from tpuenv.cli.certify import describe
from tpuenv.cli.common import Arguments, Result

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands


def register(commands: "Commands") -> None:
    parser = common.command(
        commands,
        "verify",
        run,
        "check a published image's certificate",
        "tpuenv verify ghcr.io/you/tpuenv:tpu-vm-v4",
        "tpuenv verify ghcr.io/you/tpuenv:tpu-vm-v4 --require compiled --key cosign.pub",
    )
    add = parser.add_argument
    add("reference", help="an image in a registry, by tag or digest")
    add("--require", choices=common.LEVELS, default="simulated", help="fail below this level")
    add("--accelerator", metavar="TYPE", help="default: the one that the image was made for")
    common.add_trust_options(parser)


def run(arguments: Arguments) -> Result:
    found = api.verify(
        arguments.reference,
        require=arguments.require,
        accelerator=arguments.accelerator,
        key=arguments.key,
        identity=arguments.identity,
        issuer=arguments.issuer,
        log=sys.stderr,
    )
    data, text = describe(found.certificate, evidence=True)
    facts = found.certificate.predicate
    lines = [text, f"Certified on {facts.issued:%Y-%m-%d} by tpuenv {facts.tpuenv}, under {facts.engine}."]
    lines += [f"On {other}: {level}." for other, level in found.levels.items() if other != found.accelerator]
    lines.append(found.assurance)
    data |= {
        "reference": found.reference,
        "signature": found.signature,
        "issued": facts.issued.isoformat(),
        "versions": facts.versions,
        "levels": found.levels,
    }
    return Result(data, ui.plain("\n".join(lines)), found.error)
