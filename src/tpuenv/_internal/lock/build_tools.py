"""Pins for the tools that build the project's own packages."""

from collections.abc import Sequence

from packaging.version import Version

from tpuenv._internal.context import package_wheel, secrets
from tpuenv._internal.context.package_source import Survey
from tpuenv._internal.index.origins import Origins
from tpuenv._internal.index.wheels import Catalogue, Platform, today
from tpuenv._internal.lock.requirements_from import build_requirements
from tpuenv._internal.model.manifest import BuildTools, Manifest, OwnPackage, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.resolver import sources
from tpuenv._internal.resolver.resolver_errors import Unsolvable
from tpuenv._internal.sdist.from_project import ProjectBuild
from tpuenv._internal.utils import files, ui
from tpuenv.errors import FaultError, InputError


def pin(
    package: OwnPackage, survey: Survey, base: Manifest, catalogue: Catalogue, earlier: Sequence[Wheel] = ()
) -> BuildTools:
    """Pins one package's tools, and keeps the `earlier` ones that will do."""
    target, store = survey.target, catalogue.store
    prefer = {wheel.name: Version(wheel.version) for wheel in earlier}

    def resolve(requirements: Sequence[str]) -> tuple[Wheel, ...]:
        try:
            tools = sources.tools(catalogue, requirements, prefer)
        except Unsolvable as error:
            raise FaultError(
                f"The package {package.name} needs build tools that can't be had:\n{error}",
                "Fix its [build-system], or move the target's as-of.",
            ) from None
        if namesakes := {one.name for one in target.packages} & {tool.name for tool in tools}:
            raise InputError(
                f"{package.name} needs your own {min(namesakes)} to build, and tools come from an index.",
                f'Name a wheel of it by its path, and add without = ["{package.name}"] to the target.',
            )
        secrets.check_wheels(tools, target, store)
        return tools

    with package_wheel.explaining(package, survey), store.cache.scratch() as work:
        tools = ProjectBuild(package, survey.copy(package), base, work, store).tools(resolve)
    return BuildTools(package=package.name, asked=build_requirements(package, survey.root), wheels=tools)


def for_older_lock(package: OwnPackage, survey: Survey, lock: Manifest, store: Store) -> BuildTools:
    """Chooses tools for a lock that has none, as of its date. The choice is kept in the cache."""
    asked = build_requirements(package, survey.root)
    key = files.digest(files.canonical(["tools", package.name, asked, lock.digest]))
    ui.warn(f"the lock has no build tools for {package.name}; `tpuenv lock {survey.target.name}` pins them")
    if found := store.cache.read_record("projects", key, BuildTools):
        return found
    platform = Platform(lock.interpreter.version, lock.as_of)
    catalogue = Catalogue(store, platform, Origins(store, survey.target, lock.wheels))
    try:
        found = pin(package, survey, lock, catalogue)
    except FaultError:
        # The project may be much newer than the date that its target took from a parent.
        found = pin(package, survey, lock, catalogue.at(as_of=today()))
    store.cache.write_record("projects", key, found)
    return found
