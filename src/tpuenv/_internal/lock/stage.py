"""Makes a target's lock, and saves it. `make` lists its steps, which follow it in that order."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tpuenv._internal.compat.releases import LIBTPU
from tpuenv._internal.conda.interpreter import interpreter
from tpuenv._internal.context import secrets
from tpuenv._internal.context.package_source import Survey
from tpuenv._internal.index import origins
from tpuenv._internal.index.wheels import pinned, today
from tpuenv._internal.lock import (
    build_tools,
    freshness,
    layers,
    lockfile,
    requirements_txt,
    runtimes,
)
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.lock.requirements_from import build_requirements
from tpuenv._internal.lock.start import Options, Start, tools_of, wheels_of
from tpuenv._internal.model.manifest import BuildTools, Conda, Manifest, Wheel
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import WORKERS, Store
from tpuenv._internal.resolver import conda, newest, resolvers
from tpuenv._internal.resolver.resolvers import Resolution, Resolver
from tpuenv._internal.resolver.sdists import UvWithSdists
from tpuenv._internal.resolver.steering import Contradiction, Steering, shares_runtime
from tpuenv._internal.utils import parallel, ui
from tpuenv.errors import FaultError, InputError


def make(project: Project, target: Target, store: Store, options: Options | None = None) -> Lock:
    """Makes a lock that keeps every earlier pin that need not move. Nothing is written."""
    start = Start(project, target, store, options or Options())
    ui.say(f"Locking {target.name} for Python {start.base.python} as of {start.base.as_of}")
    resolution, forced, behind = _choose_versions(start)
    listed = _pin_wheels(start, resolution)
    conda_pins = _pin_torch(start, resolution, listed)
    libtpus, libtpu_wheels = runtimes.choose(
        resolution.versions, listed, start.catalogue, wheels_of(*start.earlier), shares_runtime(start.wanted)
    )
    secrets.check_wheels(pinned([*listed, *libtpu_wheels]), start.target, store)
    installed = [*_not_replaced(start, listed, resolution, conda_pins), *libtpu_wheels]
    hashes = {wheel.name: start.catalogue.hashes(wheel) for wheel in listed}
    body = requirements_txt.body(pinned(listed), hashes, resolution.via)
    made = replace(
        start.base,
        requirements_digest=requirements_txt.digest(body),
        forced=tuple(forced),
        runtimes=libtpus,
        conda=conda_pins,
        wheels=_in_layers(start, runtimes.keep_apart(installed, libtpus)),
        named=_imports(start, resolution),
        build_tools=_pin_build_tools(start),
    )
    return Lock(_unless_only_the_date_moved(start, made).normalised(), body, behind)


def _choose_versions(start: Start) -> tuple[Resolution, list[str], list[newest.Behind]]:
    """Resolves the target. It also gives the rules that were overridden, and the releases not to be had."""
    target, options, catalogue = start.target, start.options, start.catalogue
    resolver, prefer = _resolver(start), start.prefer
    bounds = [f"{r.name}{r.specifier}" for r in catalogue.platform.applying(target.constraints)]
    bounds += options.hold
    with start.store.cache.scratch() as wheelhouse:
        wanted = [start.sources.as_local(r, wheelhouse) if r.url else r for r in start.wanted]
        steering = Steering(
            wanted, resolver, catalogue, prefer, target.checks, bounds, options.only_matched_sets
        )
        # With no parent's pins in the way, the resolver takes the newest releases by itself.
        current = newest.current_releases(target, catalogue, prefer) if start.parent else {}
        forced: list[str] = []
        behind: list[newest.Behind] = []
        try:
            resolution, behind = newest.solve(steering, current)
        except Contradiction:
            if not options.force:
                raise
            resolution, forced = steering.force()
        for line in forced:
            ui.warn(f"forced: {line}")
        if target.torch_source == "auto" and not (forced or options.only_matched_sets):
            resolution = conda.prefer_cpu_torch(resolution, steering, start.channel)
    if own := {package.name for package in target.packages} & resolution.versions.keys():
        raise InputError(f"pip-tools would take your own {min(own)} from the index.", "Drop --resolver.")
    return resolution, forced, behind


def _resolver(start: Start) -> Resolver:
    target, catalogue = start.target, start.catalogue
    if start.options.resolver == "uv":
        # A kept sdist hides its package's other releases, which could hold an upgrade back.
        kept = [] if start.options.upgrade_packages else start.sources.built_before()
        return UvWithSdists(start.sources, target, kept)
    has_addresses = any(requirement.url for requirement in target.requirements)
    if catalogue.origins.others or target.pre or target.without or target.overrides or has_addresses:
        raise InputError("pip-tools locks only plain requirements on the main index.", "Drop --resolver.")
    python = interpreter([pin for pin in start.base.conda if pin.layer == "python"], start.store)
    return resolvers.pip_tools(catalogue, python)


def _pin_wheels(start: Start, resolution: Resolution) -> list[Wheel]:
    """Pins a file for each package, and refuses or reports one that comes from elsewhere than it did."""
    versions, keep = resolution.versions, frozenset(wheel.sha256 for wheel in wheels_of(*start.earlier))
    listed = parallel.each(lambda x: start.sources.pin(x, versions[x], keep), resolution.via, WORKERS)
    # The shipped locks are of PyPI, so a file of theirs that a mirror lacks is no cause for doubt.
    own: list[Wheel] = []
    for owner, lock in ((start.target.parent, start.parent), (start.target, start.previous)):
        if owner and start.project.lock_folder(owner) == start.project.own_lock_folder(owner):
            own += wheels_of(lock)
    held = {wheel.name: wheel for wheel in own if wheel.name not in start.options.upgrade_packages}
    origins.refuse_another_main_index(held.values(), pinned(listed), start.store)
    origins.report_changes(wheels_of(start.parent, start.previous), pinned(listed), start.catalogue.origins)
    return listed


def _pin_torch(start: Start, resolution: Resolution, listed: Sequence[Wheel]) -> tuple[Conda, ...]:
    """Pins the conda packages, with conda-forge's CPU build of torch where that can replace PyPI's."""
    from_index = resolution.versions.keys() - start.sources.pinned.keys()
    torch = {name: resolution.versions[name] for name in conda.TORCH_FAMILY if name in from_index}
    if "torch" in torch and start.target.torch_source == "conda-forge":
        return start.pin_conda(torch)
    # A local version, like 2.8.0+cpu, names a build from another index, which the user chose.
    can_replace = "torch" in torch and torch["torch"] >= conda.FIRST_TORCH and not torch["torch"].local
    is_from_extra = any(wheel.download.index for wheel in listed if wheel.name in torch)
    if can_replace and not is_from_extra and start.target.torch_source == "auto":
        try:
            return start.pin_conda(torch)
        except FaultError:
            wanted = ", ".join(f"{name} {version}" for name, version in torch.items())
            ui.warn(f"conda-forge has no CPU build of {wanted}, so the image takes PyPI's, with CUDA")
    return start.pin_conda({})


def _not_replaced(start: Start, listed: list[Wheel], found: Resolution, pins: Sequence[Conda]) -> list[Wheel]:
    """Drops the wheels that conda-forge provides, and the CUDA packages that only those needed."""
    if not (provided := {pin.provides for pin in pins if pin.provides}):
        return listed
    needed = conda.without_cuda(found.via, {requirement.name for requirement in start.wanted}) - provided
    return [wheel for wheel in listed if wheel.name in needed]


def _in_layers(start: Start, wheels: Sequence[Wheel]) -> tuple[Wheel, ...]:
    # An unpinned libtpu takes its place among the layers, so that pinning it later moves no other wheel.
    return pinned(layers.assign(wheels, start.target.name, wheels_of(start.parent)))


def _imports(start: Start, resolution: Resolution) -> tuple[str, ...]:
    """Names the packages that the smoke suite imports."""
    if (imports := start.target.imports) is None:
        return tuple(sorted({requirement.name for requirement in start.wanted}))
    if absent := set(imports) - {*resolution.versions, *(package.name for package in start.target.packages)}:
        raise InputError(f"`imports` names {min(absent)}, which is not installed.", "Name it as pip does.")
    return tuple(sorted(set(imports)))


def _pin_build_tools(start: Start) -> tuple[BuildTools, ...]:
    packages = sorted((one for one in start.target.packages if one.code), key=lambda one: one.name)
    if not packages:
        return ()
    # The project's code is of today, so its tools are too, unless the user holds everything to a date.
    catalogue = start.catalogue if start.is_dated else start.catalogue.at(as_of=today())
    earlier = [tool for tool in tools_of(*start.earlier) if tool.name not in start.options.upgrade_packages]
    survey = Survey(start.target, start.project.folder)
    kept = {(tools.package, tools.asked): tools for tools in start.kept_build_tools()}
    return tuple(
        kept.get((package.name, build_requirements(package, survey.root)))
        or build_tools.pin(package, survey, start.base, catalogue, earlier)
        for package in packages
    )


def _unless_only_the_date_moved(start: Start, made: Manifest) -> Manifest:
    """Keeps the previous lock of a target that is locked as of today, if only that date would change."""
    previous = start.previous.manifest if start.previous else None
    if previous and not (start.is_dated or start.parent) and replace(made, as_of=previous.as_of) == previous:
        return previous
    return made


@dataclass(frozen=True)
class Update:
    before: Manifest | None
    after: Manifest
    unfetched: list[str]
    """Why each runtime that was to be fetched couldn't be."""

    def moves(self) -> list[tuple[str, str | None, str | None]]:
        """Lists each package whose version changed, with the old version and the new."""
        old, new = _versions(self.before), _versions(self.after)
        names = sorted(old.keys() | new.keys())
        return [(name, old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)]


def _versions(lock: Manifest | None) -> dict[str, str]:
    if lock is None:
        return {}
    return {pin.name: pin.version for pin in lock.conda} | lock.wanted_versions


def save(
    project: Project, target: Target, lock: Lock, store: Store, options: Options, fetch_runtimes: bool
) -> Update:
    """Makes `lock` the target's. Its files are written only if they change."""
    before = lockfile.read(project, target)
    unfetched: list[str] = []
    if fetch_runtimes:
        fetched, unfetched = runtimes.fetch(lock.manifest, store)
        lock = Lock(fetched, lock.body, lock.behind)
    if lock != before or freshness.problems(project, target):
        lockfile.write(project, target, lock, options.overwrite)
    for one in lock.behind:
        ui.say(str(one))
    for name in sorted(options.upgrade_packages - _versions(lock.manifest).keys()):
        ui.warn(f"{target.name} has no package {name} to upgrade")
    return Update(before.manifest if before else None, lock.manifest, unfetched)


def current_or_new(project: Project, target: Target, store: Store, options: Options) -> Lock:
    """Gives the lock as it is, unless it is stale or lacks a libtpu that the index might have by now."""
    existing = lockfile.read(project, target)
    lacks_libtpu = existing and any(one.name == LIBTPU for one in existing.manifest.unpinned)
    if existing is None or lacks_libtpu or freshness.problems(project, target):
        return make(project, target, store, options)
    return existing


def renew(project: Project, target: Target, store: Store) -> None:
    """Locks a stale target again, moving as few pins as it can, and says which."""
    for stale in freshness.to_relock(project, target):
        lock = make(project, stale, store, Options(keeps_build_tools=True))
        for name, before, after in save(project, stale, lock, store, Options(), fetch_runtimes=False).moves():
            ui.say(f"  {name}: {before or 'new'} -> {after or 'removed'}")
