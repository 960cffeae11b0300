"""`tpuenv certify`."""

from typing import TYPE_CHECKING, Any

from tpuenv import api
from tpuenv.cli import common, publish
from tpuenv.cli.common import Arguments, Result
from tpuenv.cli.doctor import as_text

if TYPE_CHECKING:
    from tpuenv.cli.common import Commands

_MEANING = {
    "failed": "a check failed",
    "simulated": "its checks passed on simulated devices; no TPU runtime was exercised",
    "compiled": "its libtpu compiled the training steps; nothing ran on a TPU",
    "hardware": "it trained on a real TPU",
}


def register(commands: "Commands") -> None:
    parser = common.command(
        commands,
        "certify",
        run,
        "build a target if needed, run its smoke suite, and store the certificate",
        "tpuenv certify kaggle-2024-03",
        "tpuenv certify tpu-vm-v4 --engine sandbox --require simulated --output v4.json",
        "tpuenv certify ghcr.io/you/tpuenv:tpu-vm-v4 --require hardware --attach",
        "tpuenv certify --report report.json",
    )
    common.add_image_options(parser, "a name from `tpuenv list`, or a published image", optional=True)
    parser.add_argument("--prefix", type=common.place, metavar="DIR", help="certify what `install` put there")
    add = parser.add_argument
    add("--engine", choices=common.ENGINES, help="default: the first of these that works")
    add("--require", choices=common.LEVELS, default="simulated", help="fail below this level")
    add("--accelerator", metavar="TYPE", help="default: the target's")
    add("--simulate", action="store_true", help="leave this machine's TPU alone")
    add("--deadline", type=common.positive, metavar="SECONDS", help="for each check, in place of its own")
    add("--output", type=common.output, metavar="FILE", help="also write the certificate there")
    add(
        "--report",
        type=common.output,
        metavar="FILE",
        help="write a file to send back, with no secret, however it ends; the target may then be left out",
    )
    common.add_overwrite(parser)
    add("--attach", action="store_true", help="attach the certificate to the published image")
    add("--sudo", action="store_true", help="run the published image through sudo")
    publish.add_signing_options(parser)


def _details(check: "api.Check") -> list[str]:
    """Gives the end of a broken check's stack, traceback or output, whichever it has."""
    for key in ("stack", "traceback", "output"):
        if detail := check.evidence.get(key):
            text = "\n".join(map(str, detail)) if isinstance(detail, list) else str(detail)
            return [f"    {line[:200]}" for line in text.strip().splitlines()[-12:]]
    return []


def describe(found: "api.Certificate", *, evidence: bool = False) -> tuple[dict[str, Any], str]:
    """Gives a certificate as data and as text. With `evidence`, the table says what each check showed."""
    facts = found.predicate
    rows = [("CHECK", "STATUS", "EVIDENCE" if evidence else "TIME")]
    for check in facts.checks:
        said = check.message if check.status == "passed" else ""
        rows.append((check.name, check.status, said if evidence else f"{check.duration:.1f} s"))
    lines = [common.table(rows), ""]
    skipped: dict[str, list[str]] = {}
    for check in facts.checks:
        if check.broke:
            lines += [f"{check.name} {check.status}: {check.message}", *_details(check)]
        elif check.status == "skipped":
            skipped.setdefault(check.message, []).append(check.name)
    lines += [f"The lock was forced: {rule}." for rule in facts.forced]
    lines += [f"Skipped {', '.join(names)}: {why}" for why, names in skipped.items()]
    lines += [f"{found.name} on {facts.accelerator}: {found.level} ({_MEANING[found.level]})", found.digest]
    data = {
        "name": found.name,
        "digest": found.digest,
        "level": found.level,
        "accelerator": facts.accelerator,
        "engine": facts.engine,
        "lock": facts.lock,
        "no_tpu": facts.no_tpu,
        "forced": facts.forced,
        "checks": common.plain_data(facts.checks),
    }
    return data, "\n".join(lines)


def shown(result: "api.CertifyResult") -> Result:
    data, text = describe(result.certificate)
    lines = [text]
    if result.level == "failed":
        data["findings"] = common.plain_data(result.findings)
        lines += ["", as_text(result.findings), ""]
    data["certificate"] = str(result.path)
    lines.append(f"Certificate: {result.path}")
    if result.tag:
        lines.append(f"In {result.certificate.predicate.engine} as {result.tag}")
    if result.attached is not None:
        data["attached"] = result.attached
    if result.attached:
        lines.append(f"Attached to {result.reference}")
    if result.report:
        data["report"] = str(result.report)
    return common.outcome(result, data, "\n".join(lines))


def run(arguments: Arguments) -> Result:
    result = api.certify(
        arguments.target,
        prefix=arguments.prefix,
        engine=arguments.engine,
        require=arguments.require,
        accelerator=arguments.accelerator,
        simulate=arguments.simulate,
        deadline=arguments.deadline,
        output=arguments.output,
        report=arguments.report,
        overwrite=arguments.overwrite,
        attach=arguments.attach,
        sudo=arguments.sudo,
        key=arguments.key,
        keyless=arguments.keyless,
        **common.image_options(arguments),
    )
    return shown(result)
