"""Explains a release that an installer couldn't find: it is for another Python or platform, or it is gone."""

from collections.abc import Iterator

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import matched
from tpuenv._internal.compat.releases import FRAMEWORKS, LIBTPUS, STACK
from tpuenv._internal.doctor import installs, known
from tpuenv._internal.doctor.context import Context
from tpuenv._internal.doctor.fix import CPU_TORCH, Draft, Fix
from tpuenv._internal.utils.ui import display

SCORE = 75
PLATFORM = Fix(
    runs="python -VV; pip --version; ldd --version | head -1; uname -sm",
    advice="Give this output to doctor, with the install's.",
)
_GLIBC, _PIP = Version("2.28"), Version("20.3")
"""Current wheels are tagged manylinux_2_28, and an older pip doesn't know such tags."""
_OLDEST_IN_USE = Version("3.10")


def findings(context: Context) -> Iterator[Draft]:
    for package, hit in context.report.requests.items():
        found = Draft(
            kind="unavailable-package",
            severity="error",
            score=SCORE,
            cause="",
            evidence=(hit.line,),
            packages=(package,),
        )
        yield _explained(found, context, package, context.requested[package])


def _explained(found: Draft, context: Context, package: str, bounds: SpecifierSet) -> Draft:
    asked, line = f"{display(package)}{bounds}", f"{package}{bounds}"
    exists = known.meeting(package, bounds)
    if exists and "+cpu" in str(bounds):
        cause = f"{asked} is not on PyPI: it comes from PyTorch's own index."
        return replace(found, cause=cause, fixes=(Fix(installs=(line,), options=(CPU_TORCH,)),))
    if exists and context.python and not known.meeting(package, bounds, context.python):
        return for_other_python(found, context, package, bounds)
    is_compiled = package in STACK and package != "jax"
    if exists and is_compiled and (of_platform := _for_other_platform(found, context, asked)):
        return of_platform
    if exists and not context.python and (package in STACK or "skipped-for-python" in context.facts):
        return for_other_python(found, context, package, bounds)
    if exists:
        return _out_of_reach(found, context, asked, is_compiled)
    if package in (*LIBTPUS, "jaxlib") and "cuda" not in str(bounds):
        page = matched.JAXLIB_PAGE if package == "jaxlib" else matched.libtpu_page(context.framework)
        sets = [x for x in installs.matched_sets(context, context.framework) if page in x.options]
        fixes = (
            *sets,
            Fix(installs=(line,), options=("-f", page)),
            installs.newest(context, context.framework),
        )
        return replace(found, cause=f"{asked} is not on PyPI. Google's own page has old builds.", fixes=fixes)
    if "skipped-for-python" in context.facts and not known.table(package):
        advice = "Use a Python that the `Requires-Python` in pip's message allows, or an older release."
        cause = f"{asked} needs another release of Python."
        return replace(found, kind="unsupported-python", cause=cause, fixes=(Fix(advice=advice),))
    advice = "Ask for one that it lists, or use the Python that the missing release was made for."
    return replace(
        found,
        cause=f"The index offers no {asked}. Nightly builds are removed, and old ones may be elsewhere.",
        fixes=(*_nearest(context, package, bounds), Fix(runs=f"pip index versions {package}", advice=advice)),
    )


def for_other_python(found: Draft, context: Context, package: str, bounds: SpecifierSet) -> Draft:
    """Explains that the releases within these bounds are for other Pythons, and installs one with its own."""
    pythons, own = known.pythons(package, bounds), context.python
    asked = f"{display(package)}{bounds}"
    if not pythons:
        return replace(found, cause=f"{asked} has no wheel for a current Python.", fixes=(PLATFORM,))
    span = f"{pythons[0]} or later" if pythons[-1] == known.PYTHONS[-1] else f"{pythons[0]} to {pythons[-1]}"
    ending = f", and this is Python {own}." if own else ", on Linux x86-64."
    fixes, check = [], "" if own else f"If the Python is right, `{PLATFORM.runs}` shows what else differs."
    oldest = known.meeting(package, bounds)[0]
    # A later release often does as well. An earlier one lacks what the line was written for.
    if own and (later := [version for version in known.meeting(package, python=own) if version > oldest]):
        change = f"ask for {display(package)} {later[0]}, the nearest release for this Python"
        check = f"Or {change}."
        if "notebook" in context.facts:
            fixes, check = [Fix(advice=f"A notebook's Python is fixed, so {change}.")], ""
    wanted_minor = max(own or _OLDEST_IN_USE, _OLDEST_IN_USE).minor
    for python in sorted(pythons, key=lambda python: abs(python.minor - wanted_minor)):
        version = known.meeting(package, bounds, python)[-1]
        fix = Fix(installs=(f"{package}=={version}",))
        if package in FRAMEWORKS:
            fix = installs.release(context, package, version)
        fixes.append(replace(fix, python=str(python), advice="Then install the rest of the project there."))
    cause = f"{asked} needs Python {span}{ending}"
    return replace(found, kind="unsupported-python", cause=cause, fixes=tuple(fixes), check=check)


def _for_other_platform(found: Draft, context: Context, asked: str) -> Draft | None:
    if "not-linux" in context.facts:
        advice = "Install it on Linux x86-64, such as a TPU VM, WSL or a container. Elsewhere, leave it out."
        cause = f"{asked} has no wheel for this system. What a TPU needs is built only for Linux x86-64."
        return replace(found, cause=cause, fixes=(Fix(advice=advice),))
    if context.glibc and context.glibc < _GLIBC:
        advice = "Or use a newer system, such as Ubuntu 22.04."
        return replace(
            found,
            cause=f"{asked} exists, but current wheels need glibc {_GLIBC}, and this is {context.glibc}.",
            fixes=(Fix(target=context.target() or "", advice=advice), Fix(advice="Use a newer system.")),
            check=f"The wheels also need x86-64, and pip {_PIP} or later.",
        )
    return None


def _out_of_reach(found: Draft, context: Context, asked: str, is_compiled: bool) -> Draft:
    pip = context.installed.get("pip")
    may_be_old = is_compiled and "uv" not in context.facts and (pip is None or pip < _PIP)
    upgrade = Fix(installs=("pip",), upgrade=True, advice="Then run the install again.")
    why = "The index may be out of reach, or behind."
    if is_compiled:
        why = f"Current wheels need x86-64, glibc {_GLIBC} and pip {_PIP}. {why}"
    return replace(
        found,
        cause=f"{asked} exists, but the installer didn't see it. {why}",
        fixes=(upgrade, PLATFORM) if may_be_old else (PLATFORM,),
        check="`pip config list` shows which index is asked. On Kaggle, turn the internet on.",
    )


def _nearest(context: Context, package: str, bounds: SpecifierSet) -> Iterator[Fix]:
    """Installs the first release after the one that is gone."""
    usable = known.meeting(package, python=context.python)
    if not usable or not bounds:
        return
    gone = max(Version(Version(part.version.removesuffix(".*")).base_version) for part in bounds)
    version = next((other for other in usable if other >= gone), usable[-1])
    if package in FRAMEWORKS:
        fix = installs.release(context, package, version)
    elif package == "torch" and "torch-xla" in context.shown:
        partner = matched.nearest("torch-xla", Version(f"{version.major}.{version.minor}"), context.python)
        fix = installs.release(context, "torch-xla", partner)
    else:
        fix = Fix(installs=(f"{package}=={version}",), options=(CPU_TORCH,) if "+cpu" in str(bounds) else ())
    yield replace(
        fix, advice=f"Put that in place of {display(package)}{bounds}, and match what goes with it."
    )
