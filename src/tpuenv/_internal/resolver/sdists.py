"""Resolving with wheels first. A package is taken as source only when no answer exists without that.

The resolver never sees an sdist, since it would run its code. A release is first shown to it as a wheel that
requires nothing. If that one is chosen, we build it in the sandbox, and ask again with what it does require.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from tpuenv._internal.index.wheels import Catalogue
from tpuenv._internal.model.target import Target
from tpuenv._internal.resolver import resolvers
from tpuenv._internal.resolver.resolver_errors import Unsolvable
from tpuenv._internal.resolver.resolvers import Resolution
from tpuenv._internal.resolver.sources import Sources
from tpuenv._internal.resolver.stubs import Stub
from tpuenv.errors import ResolutionError

MAX_BUILDS = 8
"""How many releases of one package are built to find one that fits."""


class UvWithSdists:
    """A `Resolver`. It remembers between its calls which sdists it has built, and what they require."""

    def __init__(self, sources: Sources, target: Target) -> None:
        self._sources, self._catalogue, self._target = sources, sources.catalogue, target
        self._metadata: dict[str, dict[Version, tuple[str, ...]]] = defaultdict(dict)
        self._as_source: set[str] = set()

    def __call__(
        self, requirements: Sequence[str], constraints: Sequence[str], prefer: Mapping[str, Version]
    ) -> Resolution:
        catalogue, as_source = self._catalogue, set(self._as_source)
        wanted = [Requirement(line) for line in requirements]
        by_address = {requirement.name for requirement in wanted if requirement.url}
        to_report: Unsolvable | None = None
        while True:
            stubs = {name: self._stubs(name) for name in sorted(as_source)}
            try:
                found = resolvers.uv(catalogue, requirements, constraints, prefer, self._target, stubs)
            except Unsolvable as error:
                # Stubs hide a package's real wheels, and an explanation without those would confuse the user.
                if to_report is None or not any(map(catalogue.wheels, error.packages & as_source)):
                    to_report = error
                more = {name for name in error.without_wheels if catalogue.sdists(name)} - as_source
                if not more:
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

    def _stubs(self, name: str) -> list[Stub]:
        known, releases = self._metadata[name], self._catalogue.sdists(name).items()
        return [Stub(str(version), file.is_yanked, known.get(version, ())) for version, file in releases]

    def _build(self, name: str, version: Version) -> None:
        if len(self._metadata[name]) == MAX_BUILDS:
            raise ResolutionError(
                f"{MAX_BUILDS} releases of {name} were built, and none fits the other requirements.",
                f"Name the release that you mean, like {name}=={version}.",
                packages=[name],
            )
        self._metadata[name][version] = self._sources.requirements_of(name, version)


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
