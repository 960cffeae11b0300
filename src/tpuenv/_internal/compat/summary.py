"""What goes with a release: the rows of `tpuenv compat`, and of the table in the manual."""

from collections.abc import Iterator

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import companions, matched, releases, rules
from tpuenv._internal.compat.companions import WHOLE_STACKS
from tpuenv._internal.compat.releases import FRAMEWORKS, LIBTPUS, STACK, Release
from tpuenv._internal.utils import ui

_OF_A_STACK = ("tpu-inference", *STACK, "torchax")


class Row(msgspec.Struct, frozen=True):
    """One release of a framework, with what goes with it."""

    package: str
    version: str
    date: str
    python: str
    needs: dict[str, str]
    conflicts: list[str]
    install: str
    shares_libtpu_with: list[str]


def _pythons(package: str, version: Version) -> str:
    release = releases.table()[package][version]
    compiled = releases.find("jaxlib", matched.jaxlib_of(version)) if package == "jax" else release
    return _span(compiled) if compiled and compiled.wheels else release.python


def _span(release: Release) -> str:
    return f"{release.wheels[0]} to {release.wheels[-1]}" if release.wheels[1:] else release.wheels[0]


def row(package: str, version: Version) -> Row:
    """Sums up one release of jax or torch_xla."""
    if package == "jax":
        arguments, other = matched.jax_arguments(version), "torch-xla"
        partner, partner_version = "jaxlib", matched.jaxlib_of(version)
    else:
        arguments, other = matched.torch_arguments(version, ("torchvision", "torchaudio")), "jax"
        partner, partner_version = "torch", matched.torch_of(version)
    own = list(rules.of_release(package, version))
    needs = {
        rule.other: str(rule.allowed)
        for rule in (*own, *rules.of_release(partner, partner_version))
        if rule.allowed is not None and rule.other in (*STACK, "numpy", "scipy")
    }
    if package == "jax":
        needs["jaxlib"] = f"=={partner_version}"
    return Row(
        package=package,
        version=str(version),
        date=str(releases.table()[package][version].date),
        python=_pythons(package, version),
        needs=needs,
        conflicts=[rule.other for rule in own if rule.allowed is None and rule.other not in LIBTPUS],
        install=matched.pip_install(arguments),
        shares_libtpu_with=[
            f"{ui.display(other)} {v}"
            for v in matched.available(other)
            if _runtime(other, v) and _runtime(other, v) == _runtime(package, version)
        ],
    )


def _runtime(package: str, version: Version) -> str:
    return str(rules.runtime(package, version) or "").removesuffix(".*")


def _declared(package: str, version: Version) -> dict[str, SpecifierSet]:
    """Follows exact pins: vllm-tpu pins tpu-inference, that pins torchvision, and that pins torch."""
    own = companions.needs(package, version)
    found = {name: bounds for name, bounds in own.items() if name in _OF_A_STACK}
    for name in ("tpu-inference", "torchvision"):
        for pinned in matched.exact_pins(found.get(name, SpecifierSet())):
            found = _declared(name, pinned) | found
    return found


def stack_row(package: str, version: Version) -> Row:
    """Sums up one release of TorchTPU, vLLM or MaxText."""
    release, needs = companions.table()[package][version], _declared(package, version)
    undeclared = list(rules.of_release(package, version))
    for rule in undeclared:
        if rule.allowed is not None:
            needs[rule.other] = needs.get(rule.other, SpecifierSet()) & rule.allowed
    if package == "maxtext":
        install = matched.maxtext_install(version)
    else:
        install = matched.pip_install([f"{package}=={version}", *(rule.wanted for rule in undeclared)])
    return Row(
        package=package,
        version=str(version),
        date=str(release.date),
        python=_span(release) if release.wheels else release.python,
        needs={name: str(needs[name]) for name in _OF_A_STACK if name in needs},
        conflicts=[],
        install=install,
        shares_libtpu_with=[],
    )


def _stack_rows(package: str, wanted: SpecifierSet) -> list[Row]:
    return [stack_row(package, v) for v in sorted(companions.table()[package], reverse=True) if v in wanted]


def rows() -> Iterator[Row]:
    """Gives every release of the three frameworks."""
    yield from (row(package, v) for package in FRAMEWORKS for v in reversed(matched.available(package)))
    yield from _stack_rows("torch-tpu", SpecifierSet())


def going_with(package: str, wanted: SpecifierSet) -> list[Row]:
    """Gives a framework's own rows or, for another package, those of the frameworks that accept it."""
    if package in WHOLE_STACKS:
        return _stack_rows(package, wanted)
    if package in FRAMEWORKS:
        return [row(package, v) for v in reversed(matched.available(package, allowed=wanted))]
    candidates = matched.exact_pins(wanted) or matched.available(package, allowed=wanted)
    return [
        found
        for found in rows()
        if package in found.needs
        and any(SpecifierSet(found.needs[package]).contains(v, prereleases=True) for v in candidates)
    ]
