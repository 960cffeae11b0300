"""Extends a finding's fix, which is for one symptom, to suit all the packages in the report."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tpuenv._internal.compat import companions, matched
from tpuenv._internal.compat.families import framework_of
from tpuenv._internal.doctor import mismatches
from tpuenv._internal.doctor.context import Context
from tpuenv._internal.doctor.solving import Solver
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.utils.ui import display

_BETWEEN_LIBRARIES = ("api-mismatch", "numpy-abi")
_ORBAX = "orbax-checkpoint"
_OF_ONE_PACKAGE = ("unavailable-package", "unsupported-python")


def solved(found: Finding, context: Context) -> Finding:
    asked = _asked(_arguments(found.fix))
    pins = _pins(asked)
    changed = [name for name, version in pins.items() if context.installed.get(name, version) != version]
    if fix := _keeping_frameworks(found, asked, context):
        if not changed:
            return replace(found, fix=fix)
        check = f"That keeps this {display(changed[0])} and its runtime. To move it instead: {found.fix}"
        return replace(found, fix=fix, check=check)
    if not changed:
        return found
    # The libraries have to follow a framework that moves, or they would be the next failure.
    solver = context.solver(pins)
    solver.repair([*pins, *context.involved])
    moves = _as_arguments(solver, asked, context.python)
    added = [move for move in moves if move not in _arguments(found.fix)]
    return replace(found, fix=f"{found.fix} {shlex.join(added)}".strip())


def _keeping_frameworks(found: Finding, asked: Mapping[str, SpecifierSet], context: Context) -> str:
    """Gives a command that moves libraries instead of a framework, or nothing if that wouldn't help."""
    is_of_a_library = bool(found.packages) and found.packages[0] in companions.ON_JAX
    if found.kind not in (*_BETWEEN_LIBRARIES, *_OF_ONE_PACKAGE) and not is_of_a_library:
        return ""
    # A framework whose own set is broken would be the next failure.
    broken = mismatches.broken_sets([*found.packages, *context.involved], context)
    sets = [argument for name in broken for argument in context.set_arguments(name)]
    pins = _pins(_asked(sets))
    solver = context.solver(pins)
    # A pin of the installed release only holds it, and says nothing of where it should go.
    asked = {name: x for name, x in asked.items() if str(x) != f"=={context.installed.get(name)}"}
    solver.fix(found.packages, context.involved, asked)
    missed = (hit for hit in context.report.missing.values() if hit.line in found.evidence)
    if found.kind in _BETWEEN_LIBRARIES and not any(hit.is_in_own_code for hit in missed):
        helps = bool(solver.moves or sets)
    else:
        helps = not solver.moves.keys().isdisjoint(found.packages)
    if not helps:
        return ""
    held = [argument for argument in context.holding if argument.partition("==")[0] not in pins]
    arguments = [*sets, *_as_arguments(solver, asked, context.python), *held, *_numpy_limit(solver, sets)]
    if {"orbax", _ORBAX} <= context.installed.keys() and _ORBAX in solver.with_needs(found.packages):
        # An old flax brings `orbax`, which writes its own files over those of orbax-checkpoint.
        arguments = list(dict.fromkeys([*arguments, f"{_ORBAX}=={solver.now[_ORBAX]}"]))
        return f"pip uninstall -y orbax {_ORBAX} && {matched.pip_install(arguments)}"
    return matched.pip_install(arguments)


def _as_arguments(solver: Solver, asked: Mapping[str, SpecifierSet], python: Version | None) -> Iterator[str]:
    """Writes the solver's moves as arguments of `pip install`."""
    for name, version in solver.moves.items():
        allowed = list(asked[name].filter(companions.available(name, python))) if asked.get(name) else []
        # For NumPy and its like the asked bound is enough, if its newest release breaks no other bound.
        is_enough = name in companions.UNDER_JAX and allowed and not solver.conflicts(name, allowed[-1])
        yield f"{name}{asked[name]}" if is_enough else f"{name}=={version}"
    # An installer leaves a release in this range alone, and otherwise takes the last.
    for name, (first, last) in solver.ranges.items():
        yield f"{name}=={last}" if first == last else f"{name}>={first},<={last}"


def _numpy_limit(solver: Solver, arguments: Sequence[str]) -> Iterator[str]:
    """Keeps a new package from bringing NumPy 2 to a framework that was built for NumPy 1."""
    frameworks = (name for name in solver.now if framework_of(name))
    bounds = (rule for name in frameworks for rule in companions.bounds(name, solver.now[name]))
    limits = {rule.wanted for rule in bounds if rule.kind == "numpy-abi"}
    if "numpy" not in solver.moves:
        yield from limits - set(arguments)


def _arguments(fix: str) -> list[str]:
    """Gives the arguments of the `pip install` with which a fix ends."""
    last = fix.rpartition(" && ")[2]
    return shlex.split(last)[2:] if last.startswith("pip install ") else []


def _asked(arguments: Iterable[str]) -> dict[str, SpecifierSet]:
    found: dict[str, SpecifierSet] = {}
    for argument in arguments:
        # A flag or an address is no requirement.
        with suppress(InvalidRequirement):
            wanted = Requirement(argument)
            found[canonicalize_name(wanted.name)] = wanted.specifier
    return found


def _pins(asked: Mapping[str, SpecifierSet]) -> dict[str, Version]:
    """Gives the releases of the frameworks that an install would leave."""
    pins = {name: pin for name in asked if framework_of(name) for pin in matched.exact_pins(asked[name])}
    if "jax" in pins and "jaxlib" not in pins and companions.time_of("jax", pins["jax"]):
        pins["jaxlib"] = matched.jaxlib_of(pins["jax"])
    return pins
