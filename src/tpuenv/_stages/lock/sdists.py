"""Resolving with wheels first. A package is taken as source only when no answer exists without that."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from tpuenv._ground.store.downloads import WORKERS
from tpuenv._ground.util import parallel
from tpuenv._stages.lock import resolvers
from tpuenv._stages.lock.resolution import Resolution, Resolver
from tpuenv._stages.lock.wheels import Catalogue
from tpuenv._stages.lock.wording import Unsolvable


def uv_with_sdists(
    catalogue: Catalogue,
    pre: bool,
    without: Sequence[str],
    python: Callable[[], Path],
    overrides: Sequence[str] = (),
) -> Resolver:
    """`python` gives the target's interpreter, which is needed only to read an sdist's metadata."""
    known_sources: set[str] = set()

    def resolve(
        requirements: Sequence[str], constraints: Sequence[str], prefer: Mapping[str, Version]
    ) -> Resolution:
        wanted = [Requirement(line) for line in requirements]
        sources = set(known_sources)
        to_report: Unsolvable | None = None
        while True:
            reader = python() if sources else sys.executable
            uv = resolvers.uv(catalogue, pre, sources, reader, without, overrides)
            try:
                found = uv(requirements, [*constraints, *_only_sdists(sources, catalogue)], prefer)
            except Unsolvable as error:
                # An account that cites the constraints of `_only_sdists` would confuse the user.
                if to_report is None or not error.with_exclusions & sources:
                    to_report = error
                more = {name for name in error.without_wheels if catalogue.sdists(name)} - sources
                if not more:
                    raise to_report from None
                # uv names one such package at a time, and each round takes seconds, so we look ahead.
                sources |= more | _lacking_wheels(wanted, catalogue)
                continue
            by_address = {requirement.name for requirement in wanted if requirement.url}
            unusable = set(_unusable(found, catalogue, by_address)) - set(constraints)
            if not unusable:
                known_sources.update(sources)
                return found
            constraints = [*constraints, *sorted(unusable)]

    return resolve


def _only_sdists(sources: Collection[str], catalogue: Catalogue) -> Iterator[str]:
    """Gives constraints that hold these packages to the releases that we are willing to build."""
    for name in sorted(sources):
        for version in catalogue.offered(name).keys() - catalogue.sdists(name).keys():
            yield f"{name}!={version}"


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
