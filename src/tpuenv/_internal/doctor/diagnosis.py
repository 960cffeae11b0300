"""From a report to its findings, likeliest first."""

import re

from msgspec.structs import replace

from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.doctor import fixes, mismatches, missing_names, symptoms, unavailable
from tpuenv._internal.doctor.context import Context
from tpuenv._internal.doctor.fix import Draft
from tpuenv._internal.doctor.report import Report
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.model.finding import ERROR, FATAL, WARNING, Finding
from tpuenv._internal.model.manifest import Manifest

_MERELY_LOGGED = re.compile(r"\b(?:WARNING|INFO)\b|Warning: |^[IW]\d{4} |: [IW] ")
_FIXED_BY_A_TARGET = (
    *("version-skew", "api-mismatch", "numpy-abi", "missing-libtpu", "missing-system-library"),
    *("legacy-tpu-node", "unsupported-python", "unavailable-package"),
)


def diagnose(report: Report) -> list[Finding]:
    context = Context(report)
    ranked = sorted(_drafts(context), key=lambda one: -one.score)
    found = _merged([fixes.chosen(one, context) for one in ranked])
    if "worked" in context.facts and "failed" not in context.facts:
        found = [replace(x, severity="warning") if ERROR <= x.score < FATAL else x for x in found]
    if not {"failed", "on-cpu"} & context.facts:
        found = [replace(x, severity="warning") if _was_survived(x) else x for x in found]
    if not any(one.score >= ERROR for one in found):
        found += _unknown(context, found)
    return [_with_target(one, context) for one in sorted(found, key=lambda one: -one.score)]


def _drafts(context: Context) -> list[Draft]:
    by_versions = [*mismatches.broken_rules(context), *mismatches.absences(context)]
    if any(found.kind == "version-skew" and found.score >= ERROR for found in by_versions):
        context.facts.add("skew")
    if any(set(found.packages) & set(LIBTPUS) for found in by_versions):
        context.facts.add("libtpu-skew")
    elif "libtpu" in context.installed and not context.older_than_chip:
        context.facts.add("right-libtpu")
    by_versions += [*mismatches.older_than_chip(context), *mismatches.cuda_builds(context)]
    found = [*missing_names.findings(context), *unavailable.findings(context)]
    found += symptoms.findings(context, last_resort=False)
    if not any(one.score >= ERROR for one in (*found, *by_versions)):
        found += symptoms.findings(context, last_resort=True)
        # The libraries on jax are pure Python, so they are not blamed for a crash or a hang.
        if all(one.kind == "api-mismatch" for one in found if one.score >= ERROR):
            found += mismatches.misfits(context)
    return [*found, *by_versions]


def of_certificate(failed: Certificate) -> list[Finding]:
    """Diagnoses the checks that broke."""
    report = Report()
    report.read_certificate(failed)
    beside_the_point = {"harmless"}
    if failed.predicate.no_tpu:
        beside_the_point.add("missing-libtpu")
    # When only the user's own tests failed, their messages are enough, and "unknown" would add nothing.
    if all(check.name.startswith(("test:", "left-out:")) for check in failed.predicate.checks if check.broke):
        beside_the_point.add("unknown")
    return [finding for finding in diagnose(report) if finding.kind not in beside_the_point]


def of_output(output: str, lock: Manifest, accelerator: str) -> list[Finding]:
    """Names the faults of a locked environment that explain what a program printed as it crashed."""
    report = Report()
    report.read(output)
    report.set_environment({"python": lock.interpreter.version} | lock.versions, accelerator)
    return [one for one in diagnose(report) if one.severity == "error" and one.kind in _FIXED_BY_A_TARGET]


def _was_survived(found: Finding) -> bool:
    """Says whether the program only logged it and went on."""
    return found.severity == "error" and all(map(_MERELY_LOGGED.search, found.evidence))


def _merged(ranked: list[Finding]) -> list[Finding]:
    """Joins the findings of one kind that have one remedy, and keeps all their evidence."""
    found: dict[tuple[str, str], Finding] = {}
    for one in ranked:
        key = one.kind, one.fix or one.cause
        first = found.setdefault(key, one)
        found[key] = replace(
            first,
            evidence=tuple(dict.fromkeys([*first.evidence, *one.evidence])),
            packages=tuple(dict.fromkeys([*first.packages, *one.packages])),
        )
    return list(found.values())


def _unknown(context: Context, others: list[Finding]) -> list[Finding]:
    failure = context.report.hits.get("failed")
    if not failure and (others or context.report.versions.seen or "worked" in context.facts):
        return []
    cause = "I don't know: this has no version or message that I recognise."
    if failure:
        cause = "I don't know what caused this."
    found = Draft(
        kind="unknown",
        severity="warning",
        score=WARNING,
        cause=cause,
        evidence=(failure.line,) if failure else (),
        check="Also run `tpuenv doctor` on the machine itself, and read /tmp/tpu_logs/tpu_driver.INFO.",
    )
    return [fixes.chosen(found, context)]


def _with_target(found: Finding, context: Context) -> Finding:
    if found.target is None and found.kind in _FIXED_BY_A_TARGET and found.severity != "note":
        return replace(found, target=context.target())
    return replace(found, target=found.target or None)
