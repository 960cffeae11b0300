"""The lock stage, step by step."""

import datetime
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from tpuenv._internal.compat.families import JAX, TORCH
from tpuenv._internal.compat.releases import STACK
from tpuenv._internal.conda.interpreter import interpreter
from tpuenv._internal.context import project_files, secrets
from tpuenv._internal.debian import pinning
from tpuenv._internal.index import moves, origins
from tpuenv._internal.index.wheels import Catalogue, Platform, pinned
from tpuenv._internal.lock import (
    build_tools,
    freshness,
    layers,
    requirements_from,
    requirements_txt,
    runtimes,
    saving,
)
from tpuenv._internal.model import manifest, os_pins, written
from tpuenv._internal.model.manifest import BuildTools, Conda, Manifest, Wheel
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import WORKERS, Store
from tpuenv._internal.resolver import conda, cpu_torch, newest, resolvers
from tpuenv._internal.resolver.resolution import Resolution, Resolver, parse
from tpuenv._internal.resolver.sdists import uv_with_sdists
from tpuenv._internal.resolver.sources import Sources
from tpuenv._internal.resolver.steering import Contradiction, Steering
from tpuenv._internal.utils import checksums, files, parallel, ui, user_files
from tpuenv.errors import FaultError, InputError


@dataclass(frozen=True)
class Options:
    as_of: datetime.date | None = None
    upgrade: bool = False
    upgrade_packages: frozenset[str] = frozenset()
    resolver: str = "uv"
    force: bool = False
    hold: tuple[str, ...] = ()
    """Constraints for this lock alone."""
    only_matched_sets: bool = False
    pinned: tuple[Wheel, ...] = ()
    """Sources that were built already."""
    overwrite: bool = False
    """Whether the lock may replace files that tpuenv didn't write."""


@dataclass(frozen=True)
class Lock:
    manifest: Manifest
    body: str
    """`requirements.txt`, less its header."""
    behind: Sequence[newest.Behind] = field(default=(), compare=False)


def read(project: Project, target: Target) -> Lock | None:
    found = project.find_lock(target)
    body = requirements_txt.strip_header(freshness.requirements_text(project, target))
    return Lock(found, body) if found else None


def write(project: Project, target: Target, lock: Lock, overwrite: bool = False) -> None:
    saving.claim(project.own_lock_folder(target), overwrite).write(lock.manifest, lock.body)


def upgrade_os(project: Project, store: Store, overwrite: bool = False) -> None:
    output = user_files.claim(project.own_os_path, written.is_os_pins, overwrite, saving.HINT)
    ui.say("Pinning Debian's current packages")
    pins = msgspec.to_builtins(pinning.resolve_os(store))
    output.write(checksums.filled(files.pretty({"checksum": checksums.BLANK, **pins})))


def make(project: Project, target: Target, store: Store, options: Options | None = None) -> Lock:
    """Makes a lock that keeps every earlier pin that need not move. Nothing is written."""
    options, target = options or Options(), requirements_from.followed(project, target)
    start = begin(project, target, store, options)
    base, sources, earlier = start.base, start.sources, start.earlier
    catalogue = sources.catalogue
    ui.say(f"Locking {target.name} for Python {target.python} as of {base.as_of}")
    wanted = catalogue.platform.applying(target.requirements)
    constraints = [f"{r.name}{r.specifier}" for r in catalogue.platform.applying(target.constraints)]
    prefer = _preferences(earlier, options)
    resolver = _resolver(options.resolver, sources, target)
    with store.cache.scratch() as wheelhouse:
        steering = Steering(
            [sources.as_local(r, wheelhouse) if r.url else r for r in wanted],
            runtimes.asking_if_needed(resolver, catalogue),
            catalogue,
            prefer,
            target.checks,
            [*constraints, *options.hold],
            options.only_matched_sets,
        )
        # With no parent's pins in the way, the resolver takes the newest releases by itself.
        current = newest.current_releases(target, catalogue, prefer) if start.parent else {}
        resolution, forced, behind = _resolve(steering, current, options)
        if target.torch_source == "auto" and not (forced or options.only_matched_sets):
            resolution = cpu_torch.preferred(resolution, steering, start.channel)
    named = {requirement.name for requirement in wanted}
    own_packages = {package.name for package in target.packages}
    if strangers := own_packages & resolution.versions.keys():
        raise InputError(
            f"pip-tools would take your own {min(strangers)} from the index.", "Drop --resolver."
        )

    from_index = {
        name: version for name, version in resolution.versions.items() if name not in sources.pinned
    }
    old_wheels = [wheel for lock in earlier for wheel in lock.manifest.wheels]
    keep = frozenset(wheel.sha256 for wheel in old_wheels)
    listed = parallel.each(
        lambda name: sources.pin(name, resolution.versions[name], keep), resolution.via, WORKERS
    )
    _check_sources(project, target, start, pinned(listed), options)
    from_extras = {wheel.name for wheel in listed if wheel.download.index}
    conda_pins = _with_torch(start.channel, target, from_index, from_extras, earlier, options)
    provided = {pin.provides for pin in conda_pins if pin.provides}
    installed = set(resolution.via)
    if provided:
        installed = conda.without_cuda(resolution.via, named) - provided
    libtpus, extra = runtimes.choose(
        resolution.versions, listed, steering.shared_runtime, catalogue, old_wheels
    )
    wheels = runtimes.keep_apart([*(wheel for wheel in listed if wheel.name in installed), *extra], libtpus)
    # An unpinned libtpu has its place among the layers, so that pinning it later moves no other wheel.
    wheels = layers.assign(wheels, target.name, start.parent.manifest.wheels if start.parent else ())
    listed, extra = list(pinned(listed)), list(pinned(extra))

    secrets.check_wheels([*listed, *extra], target, store)
    body = requirements_txt.body(
        listed, {wheel.name: catalogue.hashes(wheel) for wheel in listed}, resolution.via
    )
    if absent := sorted(set(target.imports or ()) - resolution.versions.keys() - own_packages):
        raise InputError(f"`imports` names {absent[0]}, which is not installed.", "Name it as pip does.")
    made = replace(
        base,
        requirements_digest=requirements_txt.digest(body),
        named=tuple(sorted(named if target.imports is None else set(target.imports))),
        forced=tuple(forced),
        runtimes=libtpus,
        conda=conda_pins,
        wheels=pinned(wheels),
        build_tools=_build_tools(project, target, start, options),
    )
    # A target with no date is locked as of today, and a new day alone is no reason to change its lock.
    previous = start.previous
    undated = not (target.as_of or options.as_of or start.parent)
    if previous and undated and replace(made, as_of=previous.manifest.as_of) == previous.manifest:
        made = previous.manifest
    return Lock(made.normalised(), body, behind)


@dataclass(frozen=True)
class Start:
    """All that is settled before a Python package is chosen."""

    base: Manifest
    parent: Lock | None
    previous: Lock | None
    earlier: Sequence[Lock]
    channel: conda.Channel
    sources: Sources


def _build_tools(project: Project, target: Target, start: Start, options: Options) -> tuple[BuildTools, ...]:
    """The project's code is of today, so its tools are too, unless the user holds everything to a date."""
    catalogue = start.sources.catalogue
    day = start.base.as_of if target.as_of or options.as_of else _today()
    earlier = [tool for tool in _tools_of(*start.earlier) if tool.name not in options.upgrade_packages]
    catalogue = build_tools.catalogue_of(start.base, day, catalogue.store, catalogue.origins)
    return build_tools.pins(target, project.folder, start.base, catalogue, earlier)


def _tools_of(*locks: Lock | None) -> list[Wheel]:
    return [tool for lock in locks if lock for one in lock.manifest.build_tools for tool in one.wheels]


def begin(project: Project, target: Target, store: Store, options: Options) -> Start:
    target = requirements_from.followed(project, target)
    parent, previous = _parent_lock(project, target), read(project, target)
    own = project_files.pins(target, project.folder)
    project_files.check(own, project.folder)
    secrets.check_target(target, own, project.folder, store.cache)
    if not project.os_path.exists():
        upgrade_os(project, store)
    shared_os = os_pins.read(project.os_path)
    inputs = freshness.inputs(target, parent.manifest if parent else None, shared_os.digest, own)
    earlier = _precedence(inputs, parent, None if options.upgrade else previous)
    day = _date(target, inputs, parent, previous, options)
    latest = outlook(project, target, store, options)
    # The project may have come to need a newer release, and its target isn't edited for that.
    if target.follows and not (target.as_of or options.as_of):
        day, _ = newest.needed_day(target, latest, _preferences(earlier, options), day)
    channel = conda.Channel(store, day)
    manifests = [lock.manifest for lock in earlier]
    old_debs = [deb for lock in manifests if lock.inputs.get("os") == inputs["os"] for deb in lock.debs]
    base = Manifest(
        format=manifest.FORMAT,
        target=target.name,
        inputs=inputs,
        requirements_digest="",
        as_of=channel.as_of,
        python=target.python,
        accelerator=target.accelerator,
        named=(),
        env=dict(sorted(target.env.items())),
        checks=target.checks,
        deadlines=dict(sorted(target.deadlines.items())),
        debs=pinning.add_packages(store, shared_os.base, target.system_packages, old_debs),
        conda=_conda(channel, target.python, None, earlier, options),
        wheels=(),
        files=own,
        without=target.without,
        compression=target.compression,
    )
    platform = Platform(base.interpreter.version, base.as_of)
    catalogue = Catalogue(store, platform, origins=latest.origins)
    reusable = [*options.pinned, *_reusable_wheels(manifests, base, options)]
    sources = Sources(catalogue, resolvers.uv(catalogue), base, reusable)
    return Start(base, parent, previous, earlier, channel, sources)


def outlook(project: Project, target: Target, store: Store, options: Options) -> Catalogue:
    """Gives the indexes as they are today, before a date or an interpreter is chosen."""
    platform = Platform(f"{target.python}.99", _today())
    # An upgrade lets versions move, and not sources, so the previous lock counts even then.
    parent = read(project, target.parent) if target.parent else None
    previous = read(project, target)
    earlier = [*_tools_of(parent, previous), *_wheels_of(parent, previous)]
    wanted = platform.applying([*target.requirements, *target.constraints])
    upgrading = origins.remembered(earlier).keys() if options.upgrade else options.upgrade_packages
    return Catalogue(store, platform, origins=origins.of_target(target, store, earlier, wanted, upgrading))


def _today() -> datetime.date:
    return datetime.datetime.now(datetime.timezone.utc).date()


def _wheels_of(*locks: Lock | None) -> list[Wheel]:
    return [wheel for lock in locks if lock for wheel in lock.manifest.wheels]


def _check_sources(
    project: Project, target: Target, start: Start, listed: Sequence[Wheel], options: Options
) -> None:
    """Refuses or reports each package that comes from elsewhere than it did."""
    catalogue = start.sources.catalogue
    # The shipped locks are of PyPI, so a file of theirs that a mirror lacks is no cause for doubt.
    own: list[Wheel] = []
    for owner, lock in ((target.parent, start.parent), (target, start.previous)):
        if owner and project.lock_folder(owner) == project.own_lock_folder(owner):
            own += _wheels_of(lock)
    held = {wheel.name: wheel for wheel in own if wheel.name not in options.upgrade_packages}
    moves.refuse_another_main_index(held.values(), listed, catalogue.store)
    moves.report(_wheels_of(start.parent, start.previous), listed, catalogue.origins)


def _reusable_wheels(earlier: Sequence[Manifest], base: Manifest, options: Options) -> Iterator[Wheel]:
    """Gives the earlier pins that may stay, those of the later lock first."""
    for lock in reversed(earlier):
        if lock.python != base.python:
            continue
        for wheel in lock.wheels:
            # A wheel that we compiled stays only while the system that it was compiled on does.
            is_compiled_here = wheel.source and not wheel.filename.endswith("-any.whl")
            if is_compiled_here and lock.debs != base.debs:
                continue
            if wheel.name not in options.upgrade_packages:
                yield replace(wheel, layer="")


def _parent_lock(project: Project, target: Target) -> Lock | None:
    if target.parent is None:
        return None
    if stale := freshness.problems(project, target.parent):
        raise InputError(
            f"{target.name} starts from {target.parent.name}, whose lock is stale: {'; '.join(stale)}.",
            f"Run `tpuenv lock {target.parent.name}` first.",
        )
    return read(project, target.parent)


def _precedence(inputs: Mapping[str, str], parent: Lock | None, previous: Lock | None) -> list[Lock]:
    """Lists the locks to take pins from; the later one wins. A parent that moves takes its child along."""
    parent_moved = previous is not None and previous.manifest.inputs.get("parent") != inputs.get("parent")
    order = (previous, parent) if parent_moved else (parent, previous)
    return [lock for lock in order if lock]


def _date(
    target: Target, inputs: Mapping[str, str], parent: Lock | None, previous: Lock | None, options: Options
) -> datetime.date:
    declared = target.as_of or (parent and parent.manifest.as_of)
    if options.as_of:
        return options.as_of
    if not declared:
        return _today()
    # A date given once with --as-of holds until the target's own changes.
    if previous and all(previous.manifest.inputs.get(key) == inputs.get(key) for key in ("as-of", "parent")):
        return previous.manifest.as_of
    return declared


def _preferences(earlier: Sequence[Lock], options: Options) -> dict[str, Version]:
    """Gives the versions that the resolver should keep. A package that is upgraded frees its family."""
    found = {name: version for lock in earlier for name, version in parse(lock.body).versions.items()}
    found |= {name: Version(version) for lock in earlier for name, version in lock.manifest.versions.items()}
    moving = set(options.upgrade_packages)
    for family in (JAX | {"libtpu"}, TORCH):
        if moving & family:
            moving |= family
    return {name: version for name, version in found.items() if name not in moving | {"libtpu-nightly"}}


def _resolver(name: str, sources: Sources, target: Target) -> Resolver:
    catalogue = sources.catalogue
    if name == "uv":
        left_out = [*target.without, *(package.name for package in target.packages)]
        return uv_with_sdists(sources, target.pre, left_out, list(map(str, target.overrides)))
    has_addresses = any(requirement.url for requirement in target.requirements)
    if catalogue.extras or target.pre or target.without or target.overrides or has_addresses:
        raise InputError("pip-tools locks only plain requirements on the main index.", "Drop --resolver.")
    python = interpreter([pin for pin in sources.base.conda if pin.layer == "python"], catalogue.store)
    return resolvers.pip_tools(catalogue, python)


def _resolve(
    steering: Steering, current: Mapping[str, Version], options: Options
) -> tuple[Resolution, list[str], list[newest.Behind]]:
    """Also gives the rules that were overridden, and the current releases that can't be had."""
    hold = {name: version for name, version in steering.prefer.items() if name in STACK}
    try:
        resolution, behind = newest.solve(steering, current, hold)
        return resolution, [], behind
    except Contradiction:
        if not options.force:
            raise
    resolution, forced = steering.force()
    for line in forced:
        ui.warn(f"forced: {line}")
    return resolution, forced, []


def _conda(
    channel: conda.Channel,
    python: str,
    torch: Mapping[str, Version] | None,
    earlier: Sequence[Lock],
    options: Options,
) -> tuple[Conda, ...]:
    """Pins the interpreter, and `torch`'s packages unless that is None, which means "whichever we have".

    An earlier solution is reused while it still answers the question, which spares a large download.
    """
    last = earlier[-1].manifest if earlier else None
    keep = [pin for pin in (last.conda if last else ()) if pin.name not in options.upgrade_packages]
    if last and last.python == python and last.as_of <= channel.as_of and len(keep) == len(last.conda):
        provided = {pin.provides: Version(pin.version) for pin in keep if pin.provides}
        if torch is None or provided == torch:
            return last.conda
    return channel.solve(python, torch or {}, keep)


def _with_torch(
    channel: conda.Channel,
    target: Target,
    versions: Mapping[str, Version],
    from_extras: Collection[str],
    earlier: Sequence[Lock],
    options: Options,
) -> tuple[Conda, ...]:
    """Pins the conda packages, with conda-forge's CPU build of torch where it can stand in for PyPI's."""
    torch = {name: versions[name] for name in conda.TORCH_FAMILY if name in versions}
    if "torch" in torch and target.torch_source == "conda-forge":
        return _conda(channel, target.python, torch, earlier, options)
    # A local version, like 2.8.0+cpu, names a build from another index, which the user chose.
    can_replace = "torch" in torch and torch["torch"] >= conda.FIRST_TORCH and not torch["torch"].local
    is_from_extra = any(name in from_extras for name in torch)
    if can_replace and not is_from_extra and target.torch_source == "auto":
        try:
            return _conda(channel, target.python, torch, earlier, options)
        except FaultError:
            wanted = ", ".join(f"{name} {version}" for name, version in torch.items())
            ui.warn(f"conda-forge has no CPU build of {wanted}, so the image takes PyPI's, with CUDA")
    return _conda(channel, target.python, {}, earlier, options)
