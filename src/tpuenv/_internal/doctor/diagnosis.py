"""From a report to its findings, likeliest first."""

import re
import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.doctor import fixes, mismatches, missing_names, placeholders, requests, symptoms
from tpuenv._internal.doctor.context import COLLECT, Context
from tpuenv._internal.doctor.report import Hit, Report
from tpuenv._internal.doctor.symptoms import Cause
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.model.finding import ERROR, FATAL, WARNING, Finding, severity
from tpuenv._internal.model.manifest import Manifest

_MERELY_LOGGED = re.compile(r"\b(?:WARNING|INFO)\b|Warning: |^[IW]\d{4} |: [IW] ")
_PIP = re.compile(r"(?<!uv )\bpip (install|uninstall|freeze|show)\b(?: -y)?")
_KEEP_IN_PROJECT = "Put the same pins into pyproject.toml, or the project's lock undoes them."
_FIXED_BY_A_TARGET = (
    *("version-skew", "api-mismatch", "numpy-abi", "missing-libtpu", "missing-system-library"),
    *("legacy-tpu-node", "unsupported-python", "unavailable-package"),
)


def diagnose(report: Report) -> list[Finding]:
    context = Context(report)
    by_versions = [*mismatches.broken_rules(context), *mismatches.absences(context)]
    if any(found.kind == "version-skew" and found.score >= ERROR for found in by_versions):
        context.facts.add("skew")
    if any(set(found.packages) & set(LIBTPUS) for found in by_versions):
        context.facts.add("libtpu-skew")
    found = [
        *missing_names.findings(context),
        *requests.findings(context),
        *_by_symptoms(context, last_resort=False),
    ]
    if not any(one.score >= ERROR for one in (*found, *by_versions)):
        found += _by_symptoms(context, last_resort=True)
        # The libraries on jax are pure Python, so they are not blamed for a crash or a hang.
        if all(one.kind == "api-mismatch" for one in found if one.score >= ERROR):
            found += mismatches.misfits(context)
    ranked = sorted([*found, *by_versions], key=lambda one: -one.score)
    found = _merged([fixes.solved(one, context) for one in ranked])
    if "worked" in context.facts and "failed" not in context.facts:
        found = [replace(x, severity="warning") if ERROR <= x.score < FATAL else x for x in found]
    if not {"failed", "on-cpu"} & context.facts:
        found = [replace(x, severity="warning") if _was_survived(x) else x for x in found]
    if not any(one.severity == "error" for one in found):
        found += _unknown(context, found)
    found = [_for_installer(one, context) for one in found]
    return [_with_target(one, context) for one in sorted(found, key=lambda one: -one.score)]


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


def _by_symptoms(context: Context, last_resort: bool) -> Iterator[Finding]:
    hits = dict(context.report.hits)
    if "wrong-runtime" in context.facts:
        hits["wrong-runtime"] = Hit(f"{context.generation} with {context.report.machine['runtime']}")
    for name, symptom in symptoms.table().items():
        if (hit := hits.get(name)) is None:
            continue
        if symptom.harmless and not last_resort:
            yield Finding(
                kind="harmless", severity="note", cause=symptom.harmless, evidence=(hit.line,), fix=""
            )
        causes = (
            _of_cause(cause, hit, context)
            for cause in symptom.causes
            if (cause.last_resort or symptom.vague) == last_resort
        )
        ranked = sorted((found for found in causes if found.score > 0), key=lambda found: -found.score)
        yield from ranked[:1]
        yield from (replace(x, severity="warning" if x.score >= WARNING else "note") for x in ranked[1:])


def _of_cause(cause: Cause, hit: Hit, context: Context) -> Finding:
    def filled(template: str, in_command: bool = False) -> str:
        def value(found: re.Match[str]) -> str:
            text = placeholders.value(context, found[1], hit)
            return shlex.quote(text) if in_command and found[1] in hit.groups else text

        return re.sub(r"\{(\w+)\}", value, template)

    facts = context.facts | (set() if hit.frames else {"no-library-frames"})
    score = cause.score + sum(change for fact, change in cause.given.items() if fact in facts)
    return Finding(
        kind=cause.kind,
        severity=severity(score),
        score=score,
        cause=filled(cause.cause),
        evidence=(hit.line,),
        packages=tuple(dict.fromkeys(filter(None, map(filled, cause.packages)))),
        fix=filled(cause.fix, in_command=True),
        check=filled(cause.check),
    )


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
    return [
        Finding(
            kind="unknown",
            severity="warning",
            score=WARNING,
            cause=cause,
            evidence=(failure.line,) if failure else (),
            fix=COLLECT,
            check="Also run `tpuenv doctor` on the machine itself, and read /tmp/tpu_logs/tpu_driver.INFO.",
        )
    ]


def _for_installer(found: Finding, context: Context) -> Finding:
    """Rewrites the commands for uv. Its environments have no pip, and the path's is another Python's."""
    if "locked-project" in context.facts and "pip install " in found.fix:
        found = replace(found, check=f"{found.check} {_KEEP_IN_PROJECT}".strip())
    if "uv" not in context.facts:
        return found
    return replace(found, fix=_PIP.sub(r"uv pip \1", found.fix), check=_PIP.sub(r"uv pip \1", found.check))


def _with_target(found: Finding, context: Context) -> Finding:
    if found.target is None and found.kind in _FIXED_BY_A_TARGET and found.severity != "note":
        return replace(found, target=context.target())
    return replace(found, target=found.target or None)
