"""Findings from a release that an installer couldn't find: is it gone, or only not for this Python?"""

from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from tpuenv._internal.compat import matched, releases
from tpuenv._internal.compat.families import framework_of
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.doctor.context import NEWEST, Context
from tpuenv._internal.doctor.report import Hit
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.utils.ui import display

SCORE = 75


def findings(context: Context) -> Iterator[Finding]:
    for name, hit in context.report.requests.items():
        yield _explain(context, canonicalize_name(name), hit)


def _explain(context: Context, package: str, hit: Hit) -> Finding:
    try:
        bounds = SpecifierSet(hit.groups.get("bounds", "").rstrip(",."))
    except InvalidSpecifier:
        bounds = SpecifierSet()
    asked = f"{display(package)}{bounds}"
    framework = framework_of(package) or context.framework
    known = matched.available(package, allowed=bounds)
    fix = context.install(framework, None if package in LIBTPUS else NEWEST)
    if package not in releases.STACK:
        fix = f"pip index versions {package}"
    elif package == framework and known:
        fix = context.install(framework, known[-1])
    if known and (context.python is None or not matched.available(package, context.python, bounds)):
        release = releases.table()[package][known[-1]]
        pythons = ", ".join(release.wheels) or release.python or "3"
        kind, cause = "unsupported-python", f"{asked} exists, but only for Python {pythons} on Linux x86-64."
    elif known and "not-linux" in context.facts:
        kind, cause = "unavailable-package", f"{asked} is built only for Linux x86-64."
    elif package in LIBTPUS:
        kind = "unavailable-package"
        cause = f"{asked} is not on PyPI: it comes from Google's page, which -f names."
    elif "skipped-for-python" in context.facts and package not in releases.STACK:
        kind, cause = "unsupported-python", f"{asked} needs another release of Python."
    else:
        kind, cause = "unavailable-package", f"The index has no {asked}. Nightly and old builds are removed."
    return Finding(
        kind=kind,
        severity="error",
        score=SCORE,
        cause=cause,
        evidence=(hit.line,),
        packages=(package,),
        fix=fix,
    )
