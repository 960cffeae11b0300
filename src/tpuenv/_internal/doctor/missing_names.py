"""Explains a name or a module that a report says is missing."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace
from packaging.version import Version

from tpuenv._internal.compat import companions, names, rules
from tpuenv._internal.compat.families import is_built_against
from tpuenv._internal.compat.names import ITSELF, Life, Table
from tpuenv._internal.compat.releases import FRAMEWORKS, LIBTPUS, STACK
from tpuenv._internal.doctor import installs, known, projects, recipes, stacks
from tpuenv._internal.doctor.context import Context
from tpuenv._internal.doctor.fix import Draft, Fix
from tpuenv._internal.doctor.report import Hit
from tpuenv._internal.utils.ui import display

SCORE = 82
_SEE_INSTALL = "Look for an error in the install's output."
_OTHER_PYTHON = Fix(
    runs="python -c 'import sys; print(sys.executable)'; pip --version",
    advice="If these are two Pythons, install with `python -m pip`. In a notebook, restart the kernel.",
)


def findings(context: Context) -> Iterator[Draft]:
    for (module, name), hit in context.report.missing.items():
        module = names.in_full(module)
        # A missing libtpu is explained by the table of symptoms.
        if module != "libtpu":
            yield _explain(context, module, name, hit)


def _explain(context: Context, module: str, name: str, hit: Hit) -> Draft:
    provider, full = projects.distribution(module), f"{module}.{name}".rstrip(".")
    callers = [package for package in map(projects.distribution, hit.frames) if package != provider]
    caller = callers[-1] if callers and not hit.is_in_own_code else ""
    user = display(caller) or "the code"
    own = (
        f"Install the {display(provider)} that {user} was written for, as its requirements or its date show."
    )
    base = Draft(
        kind="api-mismatch",
        severity="error",
        score=SCORE - 10,
        cause=f"{full} is not in the installed {display(provider)}, and {user} uses it.",
        evidence=(hit.line,),
        packages=tuple(filter(None, (caller, provider))),
        fixes=(*installs.upgrades(context, [name for name in (provider, caller) if name]), Fix(advice=own)),
        check=f"If {display(provider)} is the newer of the two, take an older one, or upgrade {user}.",
    )
    if projects.is_pythons_own(module):
        cause = f"{full} belongs to another release of Python, and {user} uses it."
        # 3.11 has all that 3.12 and 3.13 removed, and nearly all that current code needs.
        fixes = (
            *installs.upgrades(context, [caller]),
            Fix(python="3.11", advice="Then install the project there."),
        )
        check = "No package of that name on the index is Python's own."
        return replace(base, kind="unsupported-python", cause=cause, fixes=fixes, check=check)
    if not name and "." not in module:
        return _not_installed(context, provider, base)
    # jax._src.lib is where jax imports jaxlib, so a name that jax itself misses there is jaxlib's.
    is_of_jaxlib = module.startswith("jax._src.lib") and not caller and hit.frames
    if is_built_against(caller, provider) or is_of_jaxlib:
        cause = f"{base.cause} They must be of one release."
        fixes = tuple(recipes.named("jax" if "jax" in (caller, provider) else "torch", context, hit))
        return replace(base, kind="version-skew", score=SCORE, cause=cause, fixes=fixes, check="")
    # A target avoids the fault only if it has the name, which only a table can tell.
    base = replace(base, target="")
    if not names.owner(module):
        if provider in STACK or callers or "notebook" in context.facts:
            return base
        # With no library in the traceback, the user's own code is as likely to be at fault.
        return replace(base, score=54)
    return _by_table(context, names.table(provider), provider, (module, name or ITSELF), base)


def _not_installed(context: Context, package: str, base: Draft) -> Draft:
    framework = {"jaxlib": "jax"}.get(package, package)
    if package == "torch" and "torch-xla" in context.shown:
        framework = "torch-xla"
    fix = Fix(runs="pip freeze", advice="Install the project that has this module into the same Python.")
    check = "If it is your own package, `pip install -e .` installs it. Otherwise see the code's README."
    if framework in FRAMEWORKS or package in LIBTPUS:
        owner = context.framework if package in LIBTPUS else framework
        fix = installs.own_set(context, owner, runtime=framework == package or package in LIBTPUS)
        check = _SEE_INSTALL
    elif package == "tensorflow" and not context.shown.isdisjoint(FRAMEWORKS):
        fix = installs.beside(context, "tensorflow-cpu")
        check = "Any other tensorflow would fight over the TPU."
    elif package == "tensorflow":
        fix, check = stacks.tensorflow(context.installed), "Pass tpu='local' to TPUClusterResolver."
    elif package in stacks.VLLM:
        fix, check = Fix(installs=("vllm-tpu",)), "Plain vllm can't use a TPU."
    elif projects.is_known(package):
        fix, check = installs.beside(context, _to_add(context, package)), _SEE_INSTALL
    elif projects.is_known(caller := base.packages[0]) and caller in context.installed:
        # Installing the same release again brings what it declares, under the right names.
        fix = installs.beside(context, f"{caller}=={context.installed[caller]}")
        check = f"If it is still missing, it is optional for {display(caller)}, whose README names it."
    return replace(
        base,
        kind="unavailable-package",
        score=51,
        cause=f"{display(package)} is not installed for this Python, or its install failed.",
        fixes=(fix, _OTHER_PYTHON),
        check=check,
    )


def _to_add(context: Context, package: str) -> str:
    """Pins a missing package to the release nearest in date to the installed ones, if that is known."""
    if package not in companions.NAMES or not context.installed.keys() & companions.table().keys():
        return package
    choices = context.solver().choices(package)
    return f"{package}=={choices[0]}" if choices else package


def _by_table(context: Context, table: Table, package: str, wanted: tuple[str, str], base: Draft) -> Draft:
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
        show = Fix(runs=f"pip show {package}", advice="Install the release that the code's README names.")
        return replace(base, cause=cause, fixes=(*_newer_caller(context, base), show), check="")
    if installed and known.is_too_new(package, installed) and table.releases[-1] in having:
        cause = f"{full} is in {shown} {table.releases[-1]}, and no longer in this {shown} {installed}."
        back = _having(context, package, having[::-1], f"<={table.releases[-1]}")
        return replace(base, score=SCORE, cause=cause, fixes=(*_newer_caller(context, base), *back), check="")
    if (installed and table.measured(installed) in having) or having == table.releases:
        return _half_imported(context, package, full, base)
    life = _nearest(lives, installed)
    too_old = installed < life.first if installed else not life.removed
    within = [version for version in having if life.first <= version <= life.last]
    if too_old:
        fixes = [*_having(context, package, within, f">={life.added or life.first}")]
    else:
        fixes = [*_newer_caller(context, base), *_having(context, package, within[::-1], f"<{life.removed}")]
        fixes.append(Fix(advice=f"Replace {full} in the code that uses it, as {shown}'s changelog says."))
    caller = display(base.packages[0]) if base.packages[1:] else "the code that uses it"

    def suits(versions: Mapping[str, str]) -> bool:
        return package in versions and table.measured(Version(versions[package])) in having

    history = str(life).replace(" in ", f" in {shown} ", 1)
    ending = f", and this is {shown} {installed}." if installed else "."
    return replace(
        base,
        score=SCORE,
        cause=f"{full} was {history}{ending}",
        fixes=tuple(fixes),
        check=f"Or keep this {shown}, and {'take an older release of' if too_old else 'upgrade'} {caller}.",
        target=context.target(suits) or "",
    )


def _newer_caller(context: Context, base: Draft) -> Iterator[Fix]:
    """Upgrades the library that uses a name which is gone, since its later releases do without it."""
    if base.packages[1:] and projects.is_known(caller := base.packages[0]) and caller not in STACK:
        yield installs.beside(context, caller, upgrade=True)


def _having(context: Context, package: str, versions: list[Version], bound: str) -> Iterator[Fix]:
    """Installs a release that has a name. A framework's are tried in this order, each with its set."""
    if package in FRAMEWORKS:
        usable = set(known.meeting(package, python=context.python))
        yield from (installs.release(context, package, version) for version in versions if version in usable)
    else:
        yield installs.beside(context, f"{package}{bound}")


def _nearest(lives: list[Life], installed: Version | None) -> Life:
    return next((life for life in reversed(lives) if installed is None or life.first <= installed), lives[0])


def _half_imported(context: Context, package: str, full: str, base: Draft) -> Draft:
    """The release has the name, so an earlier import failed and left its module half made."""
    version = context.report.versions.get(package)
    limits = [x for x in rules.of_release(package, version) if x.kind == base.kind] if version else []
    limits = [rule for rule in limits if rule.other == "scipy" or rule.other in context.shown]
    cause = f"This {display(package)} has {full}, so an earlier import failed, or it changed while running."
    advice = (
        "In a new process, that shows the real error. In a notebook, restarting the kernel may be enough."
    )
    fixes = [Fix(runs=f"python -c 'import {full.rpartition('.')[0]}'", advice=advice)]
    if version is None:
        cause = f"Either this {display(package)} is too old to have {full}, or an earlier import failed."
    if limits:
        fixes.insert(0, installs.beside(context, *(rule.wanted for rule in limits)))
    return replace(
        base,
        score=58,
        cause=" ".join([cause, *(f"{rule}." for rule in limits)]),
        packages=(package, *(rule.other for rule in limits)),
        fixes=tuple(fixes),
        check="Restart the kernel: the first import in a new process shows the real error.",
    )
