"""Pins for the tools that build the project's own packages."""

import datetime
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from packaging.version import Version

from tpuenv._internal.conda import interpreter
from tpuenv._internal.context import package_source, package_wheel, secrets
from tpuenv._internal.context.package_source import Survey
from tpuenv._internal.index import origins
from tpuenv._internal.index.origins import Origins
from tpuenv._internal.index.wheels import Catalogue, Platform
from tpuenv._internal.lock.freshness import build_requirements
from tpuenv._internal.model.manifest import BuildTools, Manifest, OwnPackage, Wheel
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.resolver import resolvers, sources
from tpuenv._internal.resolver.resolver_errors import Unsolvable
from tpuenv._internal.sdist import from_project
from tpuenv._internal.utils import files, ui
from tpuenv.errors import FaultError, InputError


def pins(
    target: Target, root: Path, base: Manifest, catalogue: Catalogue, earlier: Sequence[Wheel]
) -> tuple[BuildTools, ...]:
    """Pins the tools of each package that is built, and keeps the `earlier` ones that will do."""
    packages = sorted((one for one in target.packages if one.code), key=lambda one: one.name)
    if not packages:
        return ()
    survey = package_source.survey(target, root)
    return tuple(_pin(package, target, survey, base, catalogue, earlier) for package in packages)


def catalogue_of(base: Manifest, day: datetime.date, store: Store, places: Origins) -> Catalogue:
    return Catalogue(store, Platform(base.interpreter.version, day), origins=places)


def _pin(
    package: OwnPackage,
    target: Target,
    survey: Survey,
    base: Manifest,
    catalogue: Catalogue,
    earlier: Sequence[Wheel],
) -> BuildTools:
    def resolved(requirements: Sequence[str]) -> tuple[Wheel, ...]:
        prefer = {wheel.name: Version(wheel.version) for wheel in earlier}
        with _explaining(package):
            tools = sources.tools(requirements, catalogue, resolvers.uv(catalogue), prefer)
        if strangers := {one.name for one in target.packages} & {tool.name for tool in tools}:
            raise InputError(
                f"{package.name} needs your own {min(strangers)} to build, and tools come from an index.",
                f'Name a wheel of it by its path, and add without = ["{package.name}"] to the target.',
            )
        secrets.check_wheels(tools, target, catalogue.store)
        return tools

    with (
        package_wheel.explaining(package, survey, target),
        from_project.building(package, survey.copy(package), base, catalogue.store) as copy,
    ):
        tools = resolved(copy.build.requires)
        # Elsewhere the target's interpreter can't run, and few backends ask for more.
        if interpreter.can_run() and (more := copy.build.more_requirements(tools)):
            tools = resolved([*copy.build.requires, *more])
    return BuildTools(package=package.name, asked=build_requirements(package, survey.root), wheels=tools)


@contextmanager
def _explaining(package: OwnPackage) -> Iterator[None]:
    try:
        yield
    except Unsolvable as error:
        raise FaultError(
            f"The package {package.name} needs build tools that can't be had:\n{error}",
            "Mend its [build-system], or move the target's as-of.",
        ) from None


def for_older_lock(
    package: OwnPackage, target: Target, survey: Survey, lock: Manifest, store: Store
) -> BuildTools:
    """Chooses tools for a lock that has none, as of its date. The choice is kept in the cache."""
    asked = build_requirements(package, survey.root)
    key = files.digest(files.canonical(["tools", package.name, asked, lock.digest]))
    ui.warn(f"the lock has no build tools for {package.name}; `tpuenv lock {target.name}` pins them")
    if found := store.cache.read_record("projects", key, BuildTools):
        return found
    places = origins.of_target(target, store, lock.wheels, (), ())
    try:
        found = _pin(package, target, survey, lock, catalogue_of(lock, lock.as_of, store, places), ())
    except FaultError:
        # The project may be much newer than the date that its target took from a parent.
        today = datetime.datetime.now(datetime.timezone.utc).date()
        found = _pin(package, target, survey, lock, catalogue_of(lock, today, store, places), ())
    store.cache.write_record("projects", key, found)
    return found
