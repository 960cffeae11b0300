"""`compat`."""

import re
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet

from tpuenv._internal.compat import companions, matched, names, summary
from tpuenv._internal.compat.releases import STACK
from tpuenv._internal.model.target import parse_requirement
from tpuenv._internal.options.diagnostics import CompatOptions
from tpuenv.api._call import Call, Result, takes
from tpuenv.errors import FaultError, InputError

MatchedSet = summary.Row

_DOTTED_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+")
# People also write "jax 0.6.2", "jax v0.6.2" and "jax=0.6.2".
_LOOSE_EQUALS = re.compile(r"(?<=[a-zA-Z\]])(?: +v?|=)(?=\d)")
_OTHER_NAMES = {"pytorch": "torch", "torchtpu": "torch-tpu", "vllm": "vllm-tpu"}


@dataclass(frozen=True, kw_only=True)
class CompatResult(Result):
    """The result of `compat`. It isn't `ok` if no release answers the query."""

    package: str
    sets: list[MatchedSet] = field(default_factory=list)
    """For a package, the releases of jax, torch_xla and TorchTPU that go with it, or its own.

    The newest of each comes first.
    """
    name: str = ""
    """For a dotted name, that name in full."""
    releases: list[str] = field(default_factory=list)
    """The releases that have the name."""
    history: str = ""
    """When the name was added and removed, in words."""


@takes(CompatOptions)
def compat(options: CompatOptions, _: Call) -> CompatResult:
    """Looks up what goes with a release, or which releases have a name. It needs no network."""
    query = options.query.strip()
    return _of_name(query) if _DOTTED_NAME.fullmatch(query) else _of_package(query)


def _of_name(query: str) -> CompatResult:
    full = names.in_full(query)
    module, _, name = full.rpartition(".")
    package = names.owner(module)
    if not package:
        raise InputError(
            f"The names of {module} are not measured.", f"Those of {', '.join(names.PACKAGES)} are."
        )
    table = names.table(package)
    lives = names.lives(table, module, name)
    error = None
    if not lives:
        error = FaultError(f"No release of {package} {table.span} has {query}.", "Check its spelling.")
    releases = [str(version) for version in table.having(module, name)]
    history = "; ".join(map(str, lives))
    return CompatResult(package=package, name=full, releases=releases, history=history, error=error)


def _of_package(query: str) -> CompatResult:
    wanted = parse_requirement(_LOOSE_EQUALS.sub("==", query))
    package = _OTHER_NAMES.get(wanted.name, wanted.name)
    known = (*STACK, *companions.WHOLE_STACKS)
    if package not in known:
        raise InputError(f"{package} is not part of the TPU stack.", f"That is: {', '.join(known)}.")
    # The index has no +cpu, and people say torch 2.8 for every 2.8.x.
    bounds = str(wanted.specifier).partition("+")[0]
    if re.fullmatch(r"==\d+\.\d+", bounds):
        bounds += ".*"
    if sets := summary.going_with(package, SpecifierSet(bounds)):
        return CompatResult(package=package, sets=sets)
    if package in companions.WHOLE_STACKS:
        newest = f"is {package} {max(companions.table()[package])}"
    else:
        newest = f"are torch_xla {matched.available('torch-xla')[-1]} and jax {matched.available('jax')[-1]}"
    error = FaultError(f"No known release for a TPU goes with {query}.", f"The newest known {newest}.")
    return CompatResult(package=package, error=error)
