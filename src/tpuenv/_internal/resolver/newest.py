"""Giving a target the newest release of what it asks for, even where its parent's pins must move."""

import datetime
import textwrap
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat.releases import LIBTPUS, STACK
from tpuenv._internal.index.wheels import Catalogue
from tpuenv._internal.model.target import Target
from tpuenv._internal.resolver.resolver_errors import Unsolvable, is_about_python
from tpuenv._internal.resolver.resolvers import Resolution
from tpuenv._internal.resolver.steering import Contradiction, Steering
from tpuenv.errors import ResolutionError


@dataclass(frozen=True)
class Behind:
    """A package whose current release can't be had."""

    name: str
    current: Version
    reason: str
    packages: frozenset[str]
    """The packages that the reason names."""
    is_about_python: bool

    def __str__(self) -> str:
        reason = textwrap.shorten(self.reason, 260, placeholder=" ...")
        return f"{self.name} {self.current}, its current release, can't be had. {reason}"


def unsettled(target: Target, catalogue: Catalogue, kept: Mapping[str, Version]) -> dict[str, SpecifierSet]:
    """Gives the bounds on each requirement that no version in `kept` meets."""
    applying = catalogue.platform.applying
    bounds = {one.name: SpecifierSet() for one in applying(target.requirements)}
    for one in applying([*target.requirements, *target.constraints]):
        if one.url:
            bounds.pop(one.name, None)
        elif one.name in bounds:
            bounds[one.name] &= one.specifier
    # The resolver heeds an override alone, so there is nothing to choose for such a package.
    for one in applying(target.overrides):
        bounds.pop(one.name, None)
    return {
        name: allowed
        for name, allowed in bounds.items()
        if name not in LIBTPUS and not (name in kept and allowed.contains(kept[name], prereleases=True))
    }


def current_releases(target: Target, catalogue: Catalogue, kept: Mapping[str, Version]) -> dict[str, Version]:
    bounds = unsettled(target, catalogue, kept)
    catalogue.prefetch(bounds)
    found = {}
    for name in bounds:
        offered = [version for version, files in catalogue.wheels(name).items() if not files[0].is_yanked]
        if versions := list(bounds[name].filter(offered, prereleases=target.pre or None)):
            found[name] = max(versions)
    return found


def _first_day(wanted: Requirement, catalogue: Catalogue) -> datetime.date | None:
    """Gives the day on which the first release that meets the requirement appeared."""
    offered = catalogue.offered(wanted.name)
    versions = wanted.specifier.filter(catalogue.usable(wanted.name))
    files = (catalogue.wheels(wanted.name).get(version) or offered[version] for version in versions)
    days = [file.upload_time.date() for found in files for file in found if file.upload_time]
    return min(days, default=None)


def needed_day(
    target: Target, catalogue: Catalogue, kept: Mapping[str, Version], earliest: datetime.date
) -> tuple[datetime.date, str]:
    """Gives the first day from `earliest` on that has all that the target asks for, and what came last."""
    applying = catalogue.platform.applying
    exact = [one for one in applying(target.constraints) if str(one.specifier).startswith("==")]
    exact += applying(target.overrides)
    wanted = {one.name: one for one in exact if not (one.name in kept and kept[one.name] in one.specifier)}
    for name, bounds in unsettled(target, catalogue, kept).items():
        wanted[name] = Requirement(f"{name}{bounds}")
    for name, version in current_releases(target, catalogue, kept).items():
        wanted[name] = Requirement(f"{name}=={version}")
    catalogue.prefetch(wanted)
    dated = [(_first_day(one, catalogue), str(one)) for one in wanted.values()]
    return max(((day, line) for day, line in dated if day and day > earliest), default=(earliest, ""))


def solve(steering: Steering, current: Mapping[str, Version]) -> tuple[Resolution, list[Behind]]:
    """Resolves with as many `current` releases as can be had. Within that, the stack's earlier pins stay."""
    hold = {name: version for name, version in steering.prefer.items() if name in STACK}
    # The TPU stack is left to the rules, since the newest releases of its packages seldom go together.
    wanted = {name: x for name, x in current.items() if name not in STACK and _has_choice(name, steering)}
    behind: dict[str, Behind] = {}
    found = None
    while wanted and found is None:
        pinned = steering.with_pins(wanted)
        try:
            pinned.resolve_without_rules()
            found = pinned.solve(hold)
        except (Unsolvable, ResolutionError) as error:
            # If the stack forbids some package altogether, an older release of another won't help.
            if isinstance(error, Contradiction) and error.rule and error.rule.allowed is None:
                raise
            blamed = [name for name in wanted if name in error.packages]
            if not blamed:
                break
            # Of two that clash, the one that is depended on gives way, or else the one that is listed later.
            needed = error.needed if isinstance(error, Unsolvable) else frozenset()
            name = max(reversed(blamed), key=needed.__contains__)
            is_first_time = name not in behind
            del wanted[name]
            reason = error.reason or str(error).splitlines()[0]
            named, of_python = frozenset(error.packages), is_about_python(str(error))
            behind.setdefault(name, Behind(name, current[name], reason, named, of_python))
            # With no pin at all, the package could fall years behind to suit another one or an old pin.
            if is_first_time and wanted:
                rivals = steering.with_pins(_in_order(blamed, wanted))
                wanted = _in_order(current, wanted | _best_without(name, rivals, wanted.keys() - blamed))
    found = found or steering.solve(hold)
    return found, [one for one in behind.values() if found.versions.get(one.name, one.current) < one.current]


def _has_choice(name: str, steering: Steering) -> bool:
    """Says whether another release could be taken: the package has several, and no exact pin."""
    lines = [*steering.constraints, f"{name}{steering.asked(name)}"]
    is_pinned = any(line.startswith(f"{name}==") and "*" not in line for line in lines)
    return not is_pinned and len(steering.catalogue.offered(name)) > 1


def _in_order(order: Iterable[str], versions: Mapping[str, Version]) -> dict[str, Version]:
    return {name: versions[name] for name in order if name in versions}


def _best_without(name: str, steering: Steering, others: Collection[str]) -> dict[str, Version]:
    """Gives the newest release of the package that can be had without those others, if there is one."""
    lines = sorted((x for x in steering.requirements if x.name not in others), key=lambda x: x.name != name)
    try:
        found = replace(steering, requirements=lines, prefer={}).resolve_without_rules()
    except Unsolvable:
        return {}
    return _in_order([name], found.versions)
