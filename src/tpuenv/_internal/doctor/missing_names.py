"""Explains what a report says is missing: a name, a module, or a release that an installer couldn't find."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tpuenv._internal.compat import companions, matched, names, releases, rules
from tpuenv._internal.compat.families import framework_of, is_built_against
from tpuenv._internal.compat.names import ITSELF, Life, Table
from tpuenv._internal.compat.releases import FRAMEWORKS, LIBTPUS, STACK
from tpuenv._internal.doctor import projects, stacks
from tpuenv._internal.doctor.context import COLLECT, NEWEST, Context
from tpuenv._internal.doctor.report import Hit
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.utils.ui import display

SCORE = 82
_SEE_INSTALL = "Look for an error in the install's output."
_REQUEST_SCORE = 75


def findings(context: Context) -> Iterator[Finding]:
    for (module, name), hit in context.report.missing.items():
        module = names.in_full(module)
        # A missing libtpu is explained by the table of symptoms.
        if module != "libtpu":
            yield _explain(context, module, name, hit)
    for name, hit in context.report.requests.items():
        yield _not_on_index(context, canonicalize_name(name), hit)


def _explain(context: Context, module: str, name: str, hit: Hit) -> Finding:
    provider, full = projects.distribution(module), f"{module}.{name}".rstrip(".")
    callers = [package for package in map(projects.distribution, hit.frames) if package != provider]
    caller = callers[-1] if callers and not hit.is_in_own_code else ""
    user = display(caller) or "the code"
    base = Finding(
        kind="api-mismatch",
        severity="error",
        score=SCORE - 10,
        cause=f"{full} is not in the installed {display(provider)}, and {user} uses it.",
        evidence=(hit.line,),
        packages=tuple(filter(None, (caller, provider))),
        fix=context.upgrade([provider]),
        check=f"If {display(provider)} is the newer of the two, upgrade {user} instead.",
    )
    if projects.is_pythons_own(module):
        cause = f"{full} belongs to another release of Python, and {user} uses it."
        # 3.11 has all that 3.12 and 3.13 removed, and nearly all that current code needs.
        fix = context.upgrade([caller]) if projects.is_known(caller) else "uv venv --python 3.11"
        check = "No package of that name on the index is Python's own."
        return replace(base, kind="unsupported-python", cause=cause, fix=fix, check=check)
    if not name and "." not in module:
        return _not_installed(context, provider, base)
    # jax._src.lib is where jax imports jaxlib, so a name that jax itself misses there is jaxlib's.
    is_of_jaxlib = module.startswith("jax._src.lib") and not caller and hit.frames
    if is_built_against(caller, provider) or is_of_jaxlib:
        framework = "jax" if "jax" in (caller, provider) else "torch-xla"
        cause = f"{base.cause} They must be of one release."
        return replace(
            base, kind="version-skew", score=SCORE, cause=cause, fix=context.matched_set(framework), check=""
        )
    if not names.owner(module):
        if provider in STACK or callers or "notebook" in context.facts:
            return base
        # With no library in the traceback, the user's own code is as likely to be at fault.
        return replace(base, score=54)
    return _by_table(context, names.table(provider), provider, (module, name or ITSELF), base)


def _not_installed(context: Context, package: str, base: Finding) -> Finding:
    framework = {"jaxlib": "jax", "torch": "torch-xla"}.get(package, package)
    fix = "pip freeze"
    check = "If it is your own package, `pip install -e .` installs it. Otherwise see the code's README."
    if framework in FRAMEWORKS or package in LIBTPUS:
        owner = context.framework if package in LIBTPUS else framework
        fix, check = context.install(owner, runtime=framework == package or package in LIBTPUS), _SEE_INSTALL
    elif package == "tensorflow" and (context.has("jax") or context.has("torch-xla")):
        fix, check = (
            context.install_beside("tensorflow-cpu"),
            "Any other tensorflow would fight over the TPU.",
        )
    elif package == "tensorflow":
        fix, check = stacks.tensorflow(context.installed), "Pass tpu='local' to TPUClusterResolver."
    elif package in stacks.VLLM:
        fix, check = "pip install vllm-tpu", "Plain vllm can't use a TPU."
    elif projects.is_known(package):
        fix, check = context.install_beside(_to_add(context, package)), _SEE_INSTALL
    elif projects.is_known(caller := base.packages[0]) and caller in context.installed:
        # Installing the same release again brings what it declares, under the right names.
        fix = context.install_beside(f"{caller}=={context.installed[caller]}")
        check = f"If it is still missing, it is optional for {display(caller)}, whose README names it."
    return replace(
        base,
        kind="unavailable-package",
        score=51,
        cause=f"{display(package)} is not installed for this Python, or its install failed.",
        fix=fix,
        check=check,
    )


def _to_add(context: Context, package: str) -> str:
    """Pins a missing package to the release nearest in date to the installed ones, if that is known."""
    if package not in companions.NAMES or not context.installed.keys() & companions.table().keys():
        return package
    choices = context.solver().choices(package)
    return f"{package}=={choices[0]}" if choices else package


def _by_table(
    context: Context, table: Table, package: str, wanted: tuple[str, str], base: Finding
) -> Finding:
    full, shown = ".".join(wanted).rstrip("."), display(package)
    lives, having = names.lives(table, *wanted), table.having(*wanted)
    installed = context.report.versions.get(package)
    if not lives:
        if wanted[1] != ITSELF and not table.knows_names_of(wanted[0]):
            return base
        cause = (
            f"No release of {shown} {table.span} has {full}: "
            "the code is for an older one, or for a nightly build."
        )
        return replace(
            base,
            cause=cause,
            fix=f"pip show {package}",
            check="Use the release that the code's README names.",
        )
    if (installed and table.measured(installed) in having) or having == table.releases:
        return _half_imported(context, package, full, base)
    life = _nearest(lives, installed)
    too_old = installed < life.first if installed else not life.removed
    version = life.first if too_old else life.last
    if package in FRAMEWORKS:
        fix = context.install(package, version)
    else:
        fix = context.install_beside(f"{package}>={life.added}" if too_old else f"{package}<{life.removed}")
    caller = display(base.packages[0]) if base.packages[1:] else "the code that uses it"

    def suits(versions: Mapping[str, str]) -> bool:
        return package in versions and table.measured(Version(versions[package])) in having

    history = str(life).replace(" in ", f" in {shown} ", 1)
    ending = f", and this is {shown} {installed}." if installed else "."
    return replace(
        base,
        score=SCORE,
        cause=f"{full} was {history}{ending}",
        fix=fix,
        check=f"Or keep this {shown}, and {'take an older release of' if too_old else 'upgrade'} {caller}.",
        target=context.target(suits) or "",
    )


def _nearest(lives: list[Life], installed: Version | None) -> Life:
    return next((life for life in reversed(lives) if installed is None or life.first <= installed), lives[0])


def _half_imported(context: Context, package: str, full: str, base: Finding) -> Finding:
    """The release has the name, so an earlier import failed and left its module half made."""
    version = context.report.versions.get(package)
    limits = [x for x in rules.of_release(package, version) if x.kind == base.kind] if version else []
    cause = f"This {display(package)} has {full}, so an earlier import failed, or it changed while running."
    fix = f"python -c 'import {full.rpartition('.')[0]}'"
    if version is None:
        cause = f"Either this {display(package)} is too old to have {full}, or an earlier import failed."
        fix = COLLECT
    if limits:
        fix = context.install_beside(*(rule.wanted for rule in limits))
    return replace(
        base,
        score=58,
        cause=" ".join([cause, *(f"{rule}." for rule in limits)]),
        packages=(package, *(rule.other for rule in limits)),
        fix=fix,
        check="Restart the kernel: the first import in a new process shows the real error.",
    )


def _not_on_index(context: Context, package: str, hit: Hit) -> Finding:
    """Tells a release that is gone from one that only doesn't exist for this Python."""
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
        score=_REQUEST_SCORE,
        cause=cause,
        evidence=(hit.line,),
        packages=(package,),
        fix=fix,
    )
