"""Resolving with wheels first. A package is taken as source only when no answer exists without that.

The resolver never sees an sdist, since it would run its code. A release is first shown to it as a wheel that
requires nothing. If that one is chosen, we build it in the sandbox, and ask again with what it does require.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from tpuenv._internal.index.wheels import Catalogue
from tpuenv._internal.network.downloads import WORKERS
from tpuenv._internal.resolver import resolvers
from tpuenv._internal.resolver.resolution import Resolution, Resolver
from tpuenv._internal.resolver.resolver_errors import Unsolvable
from tpuenv._internal.resolver.sources import Sources
from tpuenv._internal.resolver.stubs import Stub
from tpuenv._internal.utils import parallel
from tpuenv.errors import ResolutionError

MAX_BUILDS = 8
"""How many releases of one package are built to find one that fits."""


class _Sdists:
    """The releases that have only an sdist, as far as their requirements are known."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._fields: dict[str, dict[Version, tuple[str, ...]]] = {}

    def stubs(self, name: str) -> list[Stub]:
        known = self._fields.get(name, {})
        releases = self._sources.catalogue.sdists(name).items()
        return [Stub(str(version), file.is_yanked, known.get(version, ())) for version, file in releases]

    def learn(self, name: str, version: Version) -> bool:
        """Reads what a release requires, and says whether that is news."""
        known = self._fields.setdefault(name, {})
        if version in known:
            return False
        if len(known) == MAX_BUILDS:
            raise ResolutionError(
                f"{MAX_BUILDS} releases of {name} were built, and none fits the other requirements.",
                f"Name the release that you mean, like {name}=={version}.",
                packages=[name],
            )
        known[version] = self._sources.requirements_of(name, version)
        return True


def uv_with_sdists(
    sources: Sources, pre: bool, without: Sequence[str], overrides: Sequence[str] = ()
) -> Resolver:
    catalogue, sdists = sources.catalogue, _Sdists(sources)
    known_sources: set[str] = set()

    def resolve(
        requirements: Sequence[str], constraints: Sequence[str], prefer: Mapping[str, Version]
    ) -> Resolution:
        wanted = [Requirement(line) for line in requirements]
        by_address = {requirement.name for requirement in wanted if requirement.url}
        as_source = set(known_sources)
        to_report: Unsolvable | None = None
        while True:
            stubs = {name: sdists.stubs(name) for name in sorted(as_source)}
            uv = resolvers.uv(catalogue, pre, without, overrides, stubs)
            try:
                found = uv(requirements, constraints, prefer)
            except Unsolvable as error:
                # Stubs hide a package's real wheels, and an account that misses those would confuse the user.
                if to_report is None or not any(map(catalogue.wheels, error.packages & as_source)):
                    to_report = error
                more = {name for name in error.without_wheels if catalogue.sdists(name)} - as_source
                if not more:
                    raise to_report from None
                # uv names one such package at a time, and each round takes seconds, so we look ahead.
                as_source |= more | _lacking_wheels(wanted, catalogue)
                continue
            chosen = sorted((as_source & found.versions.keys()) - by_address)
            news = [sdists.learn(name, found.versions[name]) for name in chosen]
            unusable = set(_unusable(found, catalogue, by_address)) - set(constraints)
            if not (unusable or any(news)):
                known_sources.update(as_source)
                return found
            constraints = [*constraints, *sorted(unusable)]

    return resolve


def _lacking_wheels(wanted: Sequence[Requirement], catalogue: Catalogue) -> set[str]:
    """Names the requirements that only an sdist can meet."""
    return {
        requirement.name
        for requirement in wanted
        if not requirement.url
        and catalogue.sdists(requirement.name)
        and not catalogue.matching(requirement.name, requirement.specifier)
    }


def _unusable(found: Resolution, catalogue: Catalogue, by_address: Collection[str]) -> Iterator[str]:
    """Gives constraints against what uv takes and pip wouldn't. uv ignores an upper bound on Python."""
    names = [name for name in found.versions if name not in by_address]
    for name, wheels in zip(names, parallel.each(catalogue.wheels, names, WORKERS), strict=True):
        if found.versions[name] not in wheels and found.versions[name] not in catalogue.sdists(name):
            for version in catalogue.offered(name).keys() - wheels.keys() - catalogue.sdists(name).keys():
                yield f"{name}!={version}"
