"""Resolving with wheels first. A package is taken as source only when no answer exists without that.

The resolver never sees an sdist, since it would run its code. A release is first shown to it as a wheel that
requires nothing. If that one is chosen, we build it in the sandbox, and ask again with what it does require.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from tpuenv._internal.index.wheels import Catalogue
from tpuenv._internal.model.manifest import Wheel
from tpuenv._internal.model.target import Target
from tpuenv._internal.resolver import resolvers
from tpuenv._internal.resolver.resolver_errors import Unsolvable
from tpuenv._internal.resolver.resolvers import Resolution
from tpuenv._internal.resolver.sources import Sources
from tpuenv._internal.resolver.stubs import Stub
from tpuenv.errors import ResolutionError

MAX_BUILDS = 8
"""How many releases of one package are built to find one that fits."""
MAX_OLD_BUILDS = 2
"""The same for releases that are older than one with a wheel. Going further back seldom ends a conflict."""


class UvWithSdists:
    """A `Resolver`. It remembers between its calls which sdists it has built, and what they require."""

    def __init__(self, sources: Sources, target: Target, kept: Sequence[Wheel]) -> None:
        """`kept` are wheels that an earlier lock built from sdists, and that should stay if they can."""
        self._sources, self._catalogue, self._target = sources, sources.catalogue, target
        self._metadata: dict[str, dict[Version, tuple[str, ...]]] = defaultdict(dict)
        self._as_source: set[str] = set()
        self._kept = kept
        self._kept_metadata: dict[str, tuple[str, ...]] = {}

    def __call__(
        self, requirements: Sequence[str], constraints: Sequence[str], prefer: Mapping[str, Version]
    ) -> Resolution:
        found = None if self._as_source else self._with_kept(requirements, constraints, prefer)
        return found or self._wheels_first(requirements, constraints, prefer)

    def _with_kept(
        self, requirements: Sequence[str], constraints: Sequence[str], prefer: Mapping[str, Version]
    ) -> Resolution | None:
        """Tries the kept releases alone, since finding each of them again would take a round of its own."""
        kept = {one.name: one for one in self._kept if prefer.get(one.name) == Version(one.version)}
        known = self._kept_metadata
        for name, wheel in kept.items():
            if name not in known and self._catalogue.store.has(wheel):
                known[name] = self._sources.metadata(wheel)
        by_address = self._sources.pinned.keys()
        while kept:
            stubs = {name: [Stub(one.version, False, known.get(name, ()))] for name, one in kept.items()}
            try:
                found = resolvers.uv(self._catalogue, requirements, constraints, prefer, self._target, stubs)
            except Unsolvable as error:
                if error.without_wheels or error.packages & kept.keys():
                    return None
                raise
            chosen = (kept.keys() & found.versions.keys()) - by_address
            unusable = set(_unusable(found, self._catalogue, by_address)) - set(constraints)
            if unusable or not all(self._is_offered(kept[name]) for name in chosen):
                return None
            if chosen <= known.keys():
                return found
            for name in sorted(chosen - known.keys()):
                known[name] = self._sources.requirements_of(name, found.versions[name])
        return None

    def _is_offered(self, wheel: Wheel) -> bool:
        sdist = self._catalogue.sdists(wheel.name).get(Version(wheel.version))
        return sdist is not None and sdist.digests.get("sha256") in (None, wheel.download.sha256)

    def _wheels_first(
        self, requirements: Sequence[str], constraints: Sequence[str], prefer: Mapping[str, Version]
    ) -> Resolution:
        catalogue, as_source = self._catalogue, set(self._as_source)
        wanted = [Requirement(line) for line in requirements]
        by_address = {requirement.name for requirement in wanted if requirement.url}
        to_report: Unsolvable | None = None
        steered = self._steered(constraints)
        while True:
            stubs = {name: self._stubs(name) for name in sorted(as_source)}
            try:
                found = resolvers.uv(catalogue, requirements, constraints, prefer, self._target, stubs)
            except Unsolvable as error:
                # Stubs hide a package's real wheels, and an explanation without those would confuse the user.
                if to_report is None or not any(map(catalogue.wheels, error.packages & as_source)):
                    to_report = error
                more = {name for name in error.without_wheels - steered if catalogue.sdists(name)} - as_source
                if not more:
                    notes = [_untried(name) for name in sorted(as_source) if self._given_up(name)]
                    to_report.args = ("\n".join([str(to_report), *notes]),)
                    raise to_report from None
                # uv names one such package at a time, and each round takes seconds, so we look ahead.
                as_source |= more | _lacking_wheels(wanted, catalogue)
                continue
            chosen = sorted((as_source & found.versions.keys()) - by_address)
            unbuilt = [name for name in chosen if found.versions[name] not in self._metadata[name]]
            for name in unbuilt:
                self._build(name, found.versions[name])
            unusable = set(_unusable(found, catalogue, by_address)) - set(constraints)
            if not (unusable or unbuilt):
                self._as_source = as_source
                return found
            constraints = [*constraints, *sorted(unusable)]

    def _steered(self, constraints: Sequence[str]) -> set[str]:
        """Names the packages of which the rules have turned a wheel down, and would an older source too."""
        own = {f"{one.name}{one.specifier}" for one in self._target.constraints}
        excluded = (re.fullmatch(r"([\w.-]+)!=([\w.!+]+)", line) for line in constraints if line not in own)
        return {x[1] for x in excluded if x and Version(x[2]) in self._catalogue.wheels(x[1])}

    def _given_up(self, name: str) -> set[Version]:
        """Gives the old releases that are no longer offered, since enough of their kind were built."""
        newest = max(self._catalogue.wheels(name), default=None)
        old = {version for version in self._catalogue.sdists(name) if newest and version < newest}
        built = self._metadata[name].keys()
        return old - built if len(old & built) >= MAX_OLD_BUILDS else set()

    def _stubs(self, name: str) -> list[Stub]:
        known, given_up = self._metadata[name], self._given_up(name)
        return [
            Stub(str(version), file.is_yanked, known.get(version, ()))
            for version, file in self._catalogue.sdists(name).items()
            if version not in given_up
        ]

    def _build(self, name: str, version: Version) -> None:
        if len(self._metadata[name]) == MAX_BUILDS:
            raise ResolutionError(
                f"{MAX_BUILDS} releases of {name} were built, and none fits the other requirements.",
                f"Name the release that you mean, like {name}=={version}.",
                packages=[name],
            )
        self._metadata[name][version] = self._sources.requirements_of(name, version)


def _untried(name: str) -> str:
    return (
        f"Only {MAX_OLD_BUILDS} of the old releases of {name} that have no wheel were built. "
        f"To try another, ask for {name}==VERSION."
    )


def _lacking_wheels(wanted: Sequence[Requirement], catalogue: Catalogue) -> set[str]:
    """Names the requirements that only an sdist can meet."""
    with_sdists = [one for one in wanted if not one.url and catalogue.sdists(one.name)]
    return {one.name for one in with_sdists if not catalogue.matching(one.name, one.specifier)}


def _unusable(found: Resolution, catalogue: Catalogue, by_address: Collection[str]) -> Iterator[str]:
    """Gives constraints against what uv takes and pip wouldn't. uv ignores an upper bound on Python."""
    names = [name for name in found.versions if name not in by_address]
    catalogue.prefetch(names)
    for name in names:
        chosen = found.versions[name]
        if chosen not in catalogue.wheels(name) and chosen not in catalogue.sdists(name):
            unusable = catalogue.offered(name).keys() - catalogue.usable(name)
            yield from (f"{name}!={version}" for version in unusable)
