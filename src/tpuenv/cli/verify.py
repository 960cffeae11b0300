"""`tpuenv verify`."""

from tpuenv import api
from tpuenv._internal.options.images import VerifyOptions
from tpuenv._internal.utils import ui
from tpuenv.cli.certify import describe
from tpuenv.cli.common import Arguments, Result, keywords, pick

OPTIONS = VerifyOptions
EXAMPLES = (
    "tpuenv verify ghcr.io/you/tpuenv:tpu-vm-v4",
    "tpuenv verify ghcr.io/you/tpuenv:tpu-vm-v4 --require compiled --key cosign.pub",
)


def run(arguments: Arguments) -> Result:
    found = api.verify(**keywords(arguments))
    data, text = describe(found.certificate, evidence=True)
    facts = found.certificate.predicate
    lines = [text, f"Certified on {facts.issued:%Y-%m-%d} by tpuenv {facts.tpuenv}, under {facts.engine}."]
    lines += [f"On {other}: {level}." for other, level in found.levels.items() if other != found.accelerator]
    lines.append(found.assurance)
    data |= pick(found, "reference", "signature", "levels")
    data |= {"issued": facts.issued.isoformat(), "versions": facts.versions}
    return Result(data, ui.plain("\n".join(lines)), found.error)
