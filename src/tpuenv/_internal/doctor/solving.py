"""Finds the smallest change that makes the installed libraries work together, and moves no framework.

Declared bounds are too loose for that, so dates count too: a library works with the jax of its own date.
"""

import datetime
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import companions
from tpuenv._internal.compat.releases import STACK
from tpuenv._internal.compat.rules import Rule

_TOO_OLD = 120
"""A library may be this many days older than jax, which keeps a deprecated name for three months or more."""
_TOO_NEW = 60
_TENSORFLOWS = {"tensorflow", "tensorflow-cpu", "tensorflow-tpu"}


class Solver:
    """Moves each package at most once, to the allowed release whose date is nearest to the others'."""

    def __init__(self, installed: Mapping[str, Version], python: Version | None, is_complete: bool) -> None:
        """`is_complete` says that a package which isn't listed isn't installed."""
        self._python, self._is_complete = python, is_complete
        self.now = {name: v for name, v in installed.items() if name in STACK or name in companions.NAMES}
        self.moves: dict[str, Version] = {}
        self.ranges: dict[str, tuple[Version, Version]] = {}
        """The allowed range of each package that a moved library needs and the report doesn't list."""
        self._settled = {*STACK, *companions.WHOLE_STACKS}
        self._wanted: Mapping[str, SpecifierSet] = {}
        times = filter(None, (companions.time_of(*pair) for pair in self.now.items()))
        # The median of the first and last days is the day nearest to all of them.
        day = statistics.median_high([day for time in times for day in time] or [datetime.date.max])
        self._common_time = day, day
        self._jaxs_time = companions.time_of("jax", installed["jax"]) if "jax" in installed else None

    def days_off(self, name: str, version: Version | None = None) -> int:
        """Counts the days between a release and the date that it should have. Too old is negative."""
        version = version or self.now.get(name)
        if not version or not (own := companions.time_of(name, version)):
            return 0
        goes_by_jax = name in (*companions.ON_JAX, *companions.UNDER_JAX)
        first, last = self._jaxs_time if goes_by_jax and self._jaxs_time else self._common_time
        return max(0, (own[0] - last).days) + min(0, (own[1] - first).days)

    def is_far_in_time(self, name: str, version: Version | None = None) -> bool:
        return not -_TOO_OLD <= self.days_off(name, version) <= _TOO_NEW

    def _needs(self, name: str) -> list[str]:
        return list(companions.needs(name, self.now[name])) if name in self.now else []

    def with_needs(self, names: Iterable[str]) -> list[str]:
        found = list(dict.fromkeys(names))
        # The list grows as it is walked.
        for name in found:
            found += [other for other in self._needs(name) if other not in found]
        return found

    def broken(self, names: Iterable[str]) -> Iterator[Rule]:
        """Gives the bounds that these packages, and all that they need, don't get."""
        for name in self.with_needs(names):
            if name in self.now:
                yield from (rule for rule in companions.bounds(name, self.now[name]) if rule.broken(self.now))

    def misfits(self, involved: Sequence[str]) -> list[tuple[tuple[str, str], str]]:
        """Lists the pairs that break a bound or were released far apart, each with the reason."""
        # The innermost package may fail on what it needs, with no frame of that in the traceback.
        found = [
            ((rule.package, rule.other), str(rule))
            for rule in self.broken(involved)
            if rule.package == involved[0] or (rule.package in involved and rule.other in involved)
        ]
        needs = [name for first in involved[:1] for name in self._needs(first) if name in companions.IN_STEP]
        for name in (*(name for name in involved if name in companions.ON_JAX), *needs):
            if "jax" in self.now and self.is_far_in_time(name):
                why = f"{name} {self.now[name]} was released long before or after jax {self.now['jax']}"
                found.append(((name, "jax"), why))
        return found

    def conflicts(self, name: str, version: Version) -> set[str]:
        """Names the packages with which this release would break a bound, either theirs or its own."""
        found = {rule.other for rule in companions.bounds(name, version) if rule.broken(self.now)}
        for other, own in self.now.items():
            if any(rule.broken({name: version}) for rule in companions.bounds(other, own)):
                found.add(other)
        return found

    def choices(self, name: str) -> list[Version]:
        """Lists the releases that no settled package rules out, best first."""
        ranks: dict[Version, tuple[bool, int, int]] = {}
        for version in reversed(companions.available(name, self._python)):
            # Keras 2 runs on TensorFlow alone, and doesn't declare it.
            if name == "keras" and version.major < 3 and not self.now.keys() & _TENSORFLOWS:
                continue
            conflicts = self.conflicts(name, version)
            if version in self._wanted.get(name, SpecifierSet()) and not conflicts & self._settled:
                disturbed = sum(not self.is_far_in_time(other) for other in conflicts)
                distance = abs(self.days_off(name, version))
                ranks[version] = self.is_far_in_time(name, version), disturbed, distance
        return sorted(ranks, key=ranks.__getitem__)

    def _can_move(self, name: str) -> bool:
        return name in companions.NAMES and name not in self._settled

    def _move(self, name: str) -> None:
        best = next(iter(self.choices(name)), None)
        self._settled.add(name)
        if best and best != self.now.get(name):
            self.moves[name] = self.now[name] = best

    def _bound(self, name: str) -> None:
        """Keeps an installer from taking the newest release of a package that may not be there yet."""
        near = [version for version in self.choices(name) if not self.is_far_in_time(name, version)]
        self._settled.add(name)
        if near:
            self.now[name], self.ranges[name] = near[0], (min(near), near[0])

    def _farthest(self, names: Iterable[str]) -> str | None:
        return max(filter(self._can_move, names), key=lambda name: abs(self.days_off(name)), default=None)

    def repair(self, names: Sequence[str]) -> None:
        """Moves one side of each broken bound, and a moved library's neighbours that are far in time."""
        while True:
            pairs = [(rule.other, rule.package) for rule in self.broken([*names, *self.moves])]
            moved = [name for name in (*self.moves, *self.ranges) if name in companions.ON_JAX]
            needs = [other for name in moved for other in self._needs(name)]
            # A newer library would miss names in a dependency that has moved back to jax's date.
            users = [x for x in self.now if self.days_off(x) > 0 and set(self._needs(x)) & set(moved)]
            pairs += [(x, x) for x in (*needs, *users) if x in companions.IN_STEP and self.is_far_in_time(x)]
            if name := next(filter(None, map(self._farthest, pairs)), None):
                self._move(name)
            elif name := next(filter(self._is_unlisted, needs), None):
                self._bound(name)
            else:
                return

    def _is_unlisted(self, name: str) -> bool:
        """Says whether the report omits a library that must be of about jax's date."""
        matters = name in companions.ON_JAX or (self._is_complete and name in companions.UNDER_JAX)
        return matters and self._jaxs_time is not None and name not in self.now and self._can_move(name)

    def fix(self, suspects: Sequence[str], others: Sequence[str], wanted: Mapping[str, SpecifierSet]) -> None:
        """Fixes a failure between `suspects`, in a traceback that also went through `others`.

        A package in `wanted` is known to need those bounds, if it is the one to move.
        """
        self._wanted, involved = wanted, [*suspects, *others]
        # A library that fails is installed, even if the report doesn't give its release.
        for name in filter(self._is_unlisted, suspects):
            self._move(name)
        for name in involved:
            follows_jax = name in companions.ON_JAX and self._jaxs_time
            if follows_jax and self._can_move(name) and self.is_far_in_time(name):
                self._move(name)
        self.repair(involved)
        # Whole platforms hold NumPy back for years, so its age alone proves nothing.
        needs = [other for name in suspects for other in self._needs(name) if other != "numpy"]
        # The likeliest culprits come first.
        guesses = (
            filter(self.is_far_in_time, suspects),
            (name for name in wanted if name in self.now and self.now[name] not in wanted[name]),
            filter(self.is_far_in_time, others),
            filter(self.is_far_in_time, needs),
            filter(self.days_off, suspects),
        )
        for guess in guesses:
            if not self._explains(involved) and (culprit := self._farthest(guess)):
                self._move(culprit)
        self.repair(involved)

    def _explains(self, involved: Sequence[str]) -> bool:
        """Says whether a package has moved that the failure could have come from."""
        return any(name in self.moves for name in self.with_needs(involved))
