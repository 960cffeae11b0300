"""Chooses a finding's fix: the first candidate that passes the checks, once it suits all the packages."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import companions, matched
from tpuenv._internal.compat.families import framework_of
from tpuenv._internal.doctor import installs, mismatches, unavailable, vetting
from tpuenv._internal.doctor.context import Context
from tpuenv._internal.doctor.fix import Draft, Fix
from tpuenv._internal.doctor.solving import Solver
from tpuenv._internal.logs.demands import requirement
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.utils.ui import display

_COLLECT = Fix(
    runs="(pip freeze; TPU_STDERR_LOG_LEVEL=0 python train.py) 2>&1 | tee report.txt | tpuenv doctor"
)
_BETWEEN_LIBRARIES = ("api-mismatch", "numpy-abi")
_ORBAX = "orbax-checkpoint"
_OF_ONE_PACKAGE = ("unavailable-package", "unsupported-python")
_PIP = re.compile(r"(?<!uv )\bpip (install|uninstall|freeze|show)\b(?: -y)?")
_KEEP_IN_PROJECT = "Put the same pins into pyproject.toml, or the project's lock undoes them."


def chosen(found: Draft, context: Context) -> Finding:
    """Gives the finding with its fix. If no candidate passes, it asks for what would settle the cause."""
    if found.kind == "harmless":
        return _finished(found)
    passing = (fix for fix in _extended(found, context) if not vetting.objection(fix, context))
    kept, checks = _keeping_frameworks(found, context), [found.check]
    if kept and not vetting.objection(kept, context):
        fix: Fix | None = kept
        if other := next((fix for fix in passing if _moved_frameworks(fix, context)), None):
            keeps = f"That keeps this {display(_moved_frameworks(other, context)[0])} and its runtime."
            checks = [keeps, f"To move it instead: `{other.command()}`."]
    else:
        fix = next(passing, None)
    if fix is None:
        fix = unavailable.PLATFORM if "install-failed" in context.facts else _COLLECT
    if fix.installs and "locked-project" in context.facts:
        checks.append(_KEEP_IN_PROJECT)
    if fix.installs and "notebook" in context.facts and "estart" not in found.check:
        checks.append("Restart the kernel afterwards.")
    texts = {"fix": fix.command(in_notebook="notebook" in context.facts), "check": " ".join(checks).strip()}
    if "uv" in context.facts:
        # uv's environments have no pip, and the one on the path is another Python's.
        texts = {name: _PIP.sub(r"uv pip \1", text) for name, text in texts.items()}
    return _finished(replace(found, **texts))


def _finished(found: Draft) -> Finding:
    return Finding(**{name: getattr(found, name) for name in Finding.__struct_fields__})


def _extended(found: Draft, context: Context) -> Iterator[Fix]:
    """The libraries have to follow a framework that moves, or they would be the next failure."""
    for fix in found.fixes:
        if fix.python or not _moved_frameworks(fix, context):
            yield fix
            continue
        solver = context.solver(_pins(fix))
        solver.repair([*_pins(fix), *context.involved])
        yield _with_moves(fix, solver, _asked(fix), context)


def _moved_frameworks(fix: Fix, context: Context) -> list[str]:
    return [name for name, pin in _pins(fix).items() if context.installed.get(name, pin) != pin]


def _keeping_frameworks(found: Draft, context: Context) -> Fix | None:
    """Gives a fix that moves libraries instead of a framework, if that would help."""
    first = found.fixes[0] if found.fixes else Fix()
    is_of_a_library = bool(found.packages) and found.packages[0] in companions.ON_JAX
    if found.kind not in (*_BETWEEN_LIBRARIES, *_OF_ONE_PACKAGE) and not is_of_a_library:
        return None
    # No other release of a library would spare the user a new Python, or a change to the program.
    is_of_the_program = first.advice and not (first.installs or first.runs or context.report.missing)
    if first.python or context.requested or is_of_the_program:
        return None
    # A framework whose own set is broken would be the next failure.
    broken = mismatches.broken_sets([*found.packages, *context.involved], context)
    sets = [installs.own_set(context, name) for name in broken]
    fix = Fix(
        installs=tuple(line for one in sets for line in one.installs),
        holds=tuple(line for one in sets for line in one.holds),
        options=tuple(option for one in sets for option in one.options),
    )
    pins = _pins(fix)
    solver = context.solver(pins)
    # A pin of the installed release only holds it, and says nothing of where it should go.
    asked = {name: x for name, x in _asked(first).items() if str(x) != f"=={context.installed.get(name)}"}
    solver.fix(found.packages, context.involved, asked)
    missed = (hit for hit in context.report.missing.values() if hit.line in found.evidence)
    if found.kind in _BETWEEN_LIBRARIES and not any(hit.is_in_own_code for hit in missed):
        helps = bool(solver.moves or sets)
    else:
        helps = not solver.moves.keys().isdisjoint(found.packages)
    if not helps:
        return None
    held = [line for line in context.holding if line.partition("==")[0] not in pins]
    fix = _with_moves(replace(fix, holds=(*fix.holds, *held, *_numpy_limit(solver))), solver, asked, context)
    if {"orbax", _ORBAX} <= context.installed.keys() and _ORBAX in solver.with_needs(found.packages):
        # An old flax brings `orbax`, which writes its own files over those of orbax-checkpoint.
        lines = dict.fromkeys([*fix.installs, f"{_ORBAX}=={solver.now[_ORBAX]}"])
        return replace(fix, removes=("orbax", _ORBAX), installs=tuple(lines))
    return fix


def _with_moves(fix: Fix, solver: Solver, asked: Mapping[str, SpecifierSet], context: Context) -> Fix:
    """Adds the solver's moves to a fix, in place of what it held those packages to."""
    lines = list(fix.installs)
    for name, version in solver.moves.items():
        available = companions.available(name, context.python)
        allowed = list(asked[name].filter(available)) if asked.get(name) else []
        # For NumPy and its like the asked bound is enough, if its newest release breaks no other bound.
        is_enough = name in companions.UNDER_JAX and allowed and not solver.conflicts(name, allowed[-1])
        lines.append(f"{name}{asked[name]}" if is_enough else f"{name}=={version}")
    # An installer leaves a release in this range alone, and otherwise takes the last.
    for name, (first, last) in solver.ranges.items():
        lines.append(f"{name}=={last}" if first == last else f"{name}>={first},<={last}")
    moved = {*solver.moves, *solver.ranges}
    holds = [line for line in fix.holds if (held := requirement(line)) and held.name not in moved]
    return replace(fix, installs=tuple(dict.fromkeys(lines)), holds=tuple(holds))


def _numpy_limit(solver: Solver) -> set[str]:
    """Keeps a new package from bringing NumPy 2 to a framework that was built for NumPy 1."""
    frameworks = (name for name in solver.now if framework_of(name))
    bounds = (rule for name in frameworks for rule in companions.bounds(name, solver.now[name]))
    return {rule.wanted for rule in bounds if rule.kind == "numpy-abi"}


def _asked(fix: Fix) -> dict[str, SpecifierSet]:
    return {name: wanted.specifier for name, wanted in fix.requirements.items()}


def _pins(fix: Fix) -> dict[str, Version]:
    """Gives the releases of the frameworks that an install would leave."""
    asked = _asked(fix)
    pins = {
        name: Version(pin.public)
        for name in asked
        if framework_of(name)
        for pin in matched.exact_pins(asked[name])
    }
    if "jax" in pins and "jaxlib" not in pins and companions.time_of("jax", pins["jax"]):
        pins["jaxlib"] = matched.jaxlib_of(pins["jax"])
    return pins
