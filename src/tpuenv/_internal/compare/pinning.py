"""Locks for the sides of a bisection that have none: a list of packages, or a date."""

import datetime
import re
from collections.abc import Mapping
from dataclasses import replace

import msgspec
from packaging.version import InvalidVersion, Version

from tpuenv._internal.compare import sides
from tpuenv._internal.compare.mixer import Pinned
from tpuenv._internal.compat.releases import LIBTPUS, STACK
from tpuenv._internal.index.wheels import pinned
from tpuenv._internal.lock import project_packages, requirements_from, runtimes
from tpuenv._internal.lock import stage as locking
from tpuenv._internal.lock.start import Options, Start
from tpuenv._internal.model import target as targets
from tpuenv._internal.model.manifest import CODE_LAYER, Manifest, Runtime, Wheel
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import WORKERS, Store
from tpuenv._internal.options.diagnostics import BisectOptions
from tpuenv._internal.requirements import listing
from tpuenv._internal.resolver import resolvers
from tpuenv._internal.resolver.sources import Sources
from tpuenv._internal.resolver.steering import ALWAYS
from tpuenv._internal.utils import parallel, ui
from tpuenv.errors import FaultError, InputError

DEFAULT_PYTHON = "3.12"
_DEFAULT_ACCELERATOR = "v4-8"


def both_sides(project: Project, options: BisectOptions, store: Store) -> list[Pinned]:
    """Gives a lock for each side, all on one Python."""
    named, both = [str(options.good), str(options.bad)], []
    for text in named:
        if day := _date(text):
            dated = _dated_target(project, options)
            both.append(sides.of_lock(_on_date(project, dated, day, store)))
        else:
            both.append(sides.load(text, project))
        if both[-1].inexact and not both[-1].drifts:
            ui.warn(f"left out, since {text} gives no version of them: {listing.some(both[-1].inexact)}")
    own_pythons = [".".join(x.versions["python"].split(".")[:2]) for x in both if "python" in x.versions]
    python = options.python or (own_pythons[0] if own_pythons else DEFAULT_PYTHON)
    if set(own_pythons) != {python}:
        ui.say(f"Both sides are tried on Python {python}; --python chooses another.")
    accelerator = next((side.lock.accelerator for side in both if side.lock), _DEFAULT_ACCELERATOR)
    found = []
    for text, side in zip(named, both, strict=True):
        if side.lock and side.lock.python == python:
            found.append(_as_installed(project, _with_own_packages(project, side.lock, store), side, store))
            continue
        if side.inexact and side.drifts:
            ui.warn(f"left out, since {text} has another Python: {listing.some(side.inexact)}")
        found.append(Pinned(_of_list(project, side.versions, python, accelerator, store)))
    return found


def _with_own_packages(project: Project, lock: Manifest, store: Store) -> Manifest:
    """Rebuilds the project's own packages, since a prefix's lock has their wheels as they were then."""
    if not lock.packages:
        return lock
    files = tuple(pin for pin in lock.files if pin.layer != CODE_LAYER)
    bare = msgspec.structs.replace(lock, packages=(), files=files)
    if lock.target in project.own_names():
        target = requirements_from.followed(project, project.target(lock.target))
        return project_packages.added(bare, target, project.folder, store)
    names = [package.name for package in lock.packages]
    ui.warn(f"left out, since this project has no target {lock.target}: {listing.some(names)}")
    return bare


def _as_installed(project: Project, lock: Manifest, side: sides.Side, store: Store) -> Pinned:
    """Pins the releases that were installed into a prefix, so that a trial can heed their requirements."""
    if not side.drifts:
        return Pinned(lock)
    wheels = {pin.name: pin for pin in lock.wheels if not pin.member}
    sources = _sources(project, lock.python, lock.accelerator, store)
    patches = []
    for drift in side.drifts:
        old = wheels.pop(drift.name, None)
        if old and old.version == drift.version:
            wheels[drift.name] = old
        # What came from conda-forge or from the project has no wheel to take out.
        is_plain = not drift.text and (old or drift.name not in lock.versions)
        new = _pin(sources, drift.name, drift.version) if is_plain and drift.version else None
        if new and new.sha256:
            wheels[drift.name] = new
        elif drift.version or not is_plain:
            patches.append(drift)
    pins = (*wheels.values(), *(pin for pin in lock.wheels if pin.member))
    return Pinned(msgspec.structs.replace(lock, wheels=pins), patches)


def _sources(project: Project, python: str, accelerator: str, store: Store) -> Sources:
    blank = Target("listed", project.folder / "images/-", python, accelerator)
    return Start(project, blank, store, Options(datetime.date.today(), upgrade=True)).sources


def _pin(sources: Sources, name: str, version: object) -> Wheel | None:
    try:
        return sources.pin(name, Version(str(version)))
    except (FaultError, InvalidVersion):
        return None


def _date(text: str) -> datetime.date | None:
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return None
    try:
        return datetime.date.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a date like 2024-03-19.", "Check the month and the day.") from None


def _dated_target(project: Project, options: BisectOptions) -> Target:
    """Gives what to resolve on a date. With nothing named, that is the project's only target."""
    name = options.target
    if not (name or options.requirements):
        own = project.own_names()
        if len(own) != 1:
            hint = "Add --target NAME, or --with REQUIREMENT."
            raise InputError("A date needs requirements to resolve.", hint)
        name = own[0]
    parent = project.target(name) if name else None
    settings = targets.TargetFile(
        python=options.python or (parent.python if parent else DEFAULT_PYTHON),
        accelerator="" if parent else _DEFAULT_ACCELERATOR,
        requirements=tuple(options.requirements),
    )
    return targets.merge(project.folder / "images/dated.toml", settings, parent)


def _on_date(project: Project, target: Target, day: datetime.date, store: Store) -> Manifest:
    """Locks what an installer would have chosen that day. No earlier pin is kept, and no rule holds one."""
    alone = replace(requirements_from.followed(project, target), parent=None)
    options = Options(day, upgrade=True, force=True, only_matched_sets=True)
    return locking.make(project, alone, store, options).manifest


def _of_list(
    project: Project, versions: Mapping[str, str], python: str, accelerator: str, store: Store
) -> Manifest:
    """Locks exactly these versions, whether or not they agree, and what the smoke suite needs."""
    sources = _sources(project, python, accelerator, store)
    base, catalogue = sources.base, sources.catalogue
    wanted = {name: Version(Version(text).public) for name, text in versions.items() if name != "python"}
    wanted = resolvers.uv(catalogue, ALWAYS, (), wanted).versions | wanted
    found = parallel.each(lambda name: _pin(sources, name, wanted[name]), sorted(wanted), WORKERS)
    wheels = {wheel.name: wheel for wheel in found if wheel}
    if absent := sorted(wanted.keys() - wheels.keys()):
        listed = ", ".join(f"{name} {wanted[name]}" for name in absent)
        ui.warn(f"left out, since the index lacks them for Python {python}: {listed}")
    present = {name: wanted[name] for name in wheels}
    libtpus: tuple[Runtime, ...] = ()
    if present.keys() & set(LIBTPUS):
        libtpus, _ = runtimes.choose(present, [*wheels.values()], catalogue, earlier=(), shared=True)
    named = tuple(name for name in (*STACK, "flax", "optax") if name in wheels and name not in LIBTPUS)
    return msgspec.structs.replace(base, wheels=pinned(wheels.values()), runtimes=libtpus, named=named)
