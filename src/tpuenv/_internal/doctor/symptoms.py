"""The findings for the known messages in a report, from `data/symptoms/`."""

import re
import shlex
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from tpuenv._internal.doctor import recipes, report
from tpuenv._internal.doctor.context import Context
from tpuenv._internal.doctor.fix import Draft, Fix
from tpuenv._internal.doctor.report import Cause, Hit, Template
from tpuenv._internal.model.finding import WARNING, severity

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def findings(context: Context, last_resort: bool) -> Iterator[Draft]:
    hits = dict(context.report.hits)
    if "wrong-runtime" in context.facts:
        hits["wrong-runtime"] = Hit(f"{context.generation} with {context.report.machine['runtime']}")
    for name, symptom in report.symptoms().items():
        if (hit := hits.get(name)) is None:
            continue
        if symptom.harmless and not last_resort:
            yield Draft(kind="harmless", severity="note", cause=symptom.harmless, evidence=(hit.line,))
        causes = (
            _of_cause(cause, hit, context)
            for cause in symptom.causes
            if (cause.last_resort or symptom.vague) == last_resort
        )
        ranked = sorted((found for found in causes if found.score > 0), key=lambda found: -found.score)
        yield from ranked[:1]
        yield from (replace(x, severity="warning" if x.score >= WARNING else "note") for x in ranked[1:])


def _of_cause(cause: Cause, hit: Hit, context: Context) -> Draft:
    culprit, provider, *_ = *recipes.traceback(hit), "", ""
    values = {"framework": context.framework, "culprit": culprit, "provider": provider, **hit.groups}
    facts = context.facts | (set() if hit.frames else {"no-library-frames"})
    score = cause.score + sum(change for fact, change in cause.given.items() if fact in facts)
    templates = [template for template in cause.fixes if not template.when or template.when in facts]
    return Draft(
        kind=cause.kind,
        severity="warning" if cause.in_program else severity(score),
        score=score,
        cause=_filled(cause.cause, values),
        evidence=(hit.line,),
        packages=tuple(dict.fromkeys(filter(None, (_filled(name, values) for name in cause.packages)))),
        fixes=tuple(fix for template in templates for fix in _fixes(template, values, hit, context)),
        check=_filled(cause.check, values),
    )


def _filled(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], ""), text)


def _fixes(template: Template, values: Mapping[str, str], hit: Hit, context: Context) -> Iterator[Fix]:
    """Gives a template's fixes. One that needs a value which the report lacks gives none."""
    own = {name: value for name in Fix.__struct_fields__ if (value := getattr(template, name))}
    if not all(values.get(name) for name in _PLACEHOLDER.findall(msgspec.json.encode(own).decode())):
        return
    for name, value in own.items():
        if name == "runs":
            own[name] = _filled(value, {key: shlex.quote(text) for key, text in values.items()})
        elif isinstance(value, str):
            own[name] = _filled(value, values)
        elif isinstance(value, tuple):
            own[name] = tuple(_filled(text, values) for text in value)
    for fix in recipes.named(template.use, context, hit) if template.use else [Fix()]:
        yield replace(fix, **own)
