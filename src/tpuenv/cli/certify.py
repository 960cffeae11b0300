"""`tpuenv certify`."""

from typing import Any

from tpuenv import api
from tpuenv._internal.options.images import CertifyOptions
from tpuenv.cli.common import Arguments, Result, keywords, outcome, pick, table
from tpuenv.cli.doctor import as_text

OPTIONS = CertifyOptions
EXAMPLES = (
    "tpuenv certify kaggle-2024-03",
    "tpuenv certify tpu-vm-v4 --engine sandbox --require simulated --output v4.json",
    "tpuenv certify ghcr.io/you/tpuenv:tpu-vm-v4 --require hardware --attach",
    "tpuenv certify --report report.json",
)
_MEANING = {
    "failed": "a check failed",
    "simulated": "its checks passed on simulated devices; no TPU runtime was exercised",
    "compiled": "its libtpu compiled the training steps; nothing ran on a TPU",
    "hardware": "it trained on a real TPU",
}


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
    lines = [table(rows), ""]
    skipped: dict[str, list[str]] = {}
    for check in facts.checks:
        if check.broke:
            lines += [f"{check.name} {check.status}: {check.message}", *_details(check)]
        elif check.status == "skipped":
            skipped.setdefault(check.message, []).append(check.name)
    lines += [f"The lock was forced: {rule}." for rule in facts.forced]
    lines += [f"Skipped {', '.join(names)}: {why}" for why, names in skipped.items()]
    lines += [f"{found.name} on {facts.accelerator}: {found.level} ({_MEANING[found.level]})", found.digest]
    data = pick(found, "name", "digest", "level")
    data |= pick(facts, "accelerator", "engine", "lock", "no_tpu", "forced", "checks")
    return data, "\n".join(lines)


def shown(result: "api.CertifyResult") -> Result:
    data, text = describe(result.certificate)
    lines = [text]
    if result.level == "failed":
        data["findings"] = result.findings
        lines += ["", as_text(result.findings), ""]
    data["certificate"] = result.path
    lines.append(f"Certificate: {result.path}")
    if result.tag:
        lines.append(f"In {result.certificate.predicate.engine} as {result.tag}")
    if result.attached is not None:
        data["attached"] = result.attached
    if result.attached:
        lines.append(f"Attached to {result.reference}")
    if result.report:
        data["report"] = result.report
    return outcome(result, data, "\n".join(lines))


def run(arguments: Arguments) -> Result:
    return shown(api.certify(**keywords(arguments)))
