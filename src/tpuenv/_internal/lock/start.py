"""All that is settled before a Python package is chosen: earlier pins, date, OS and interpreter."""

import datetime
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.version import Version

from tpuenv._internal.compat.families import JAX, TORCH
from tpuenv._internal.context import project_files, secrets
from tpuenv._internal.debian import pinning
from tpuenv._internal.index import origins
from tpuenv._internal.index.wheels import Catalogue, Platform, today
from tpuenv._internal.lock import (
    freshness,
    lockfile,
    pallas,
    requirements_from,
)
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.model import manifest, os_pins
from tpuenv._internal.model.manifest import BuildTools, Conda, Deb, Manifest, Wheel
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.resolver import conda, newest
from tpuenv._internal.resolver.resolvers import parse
from tpuenv._internal.resolver.sources import Sources
from tpuenv.errors import InputError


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
    keeps_build_tools: bool = False
    """Whether to keep the build tools without asking the backend, if only the requirements have changed."""
    overwrite: bool = False
    """Whether the lock may replace files that tpuenv didn't write."""


class Start:
    def __init__(self, project: Project, target: Target, store: Store, options: Options) -> None:
        target = requirements_from.followed(project, target)
        self.project, self.target, self.store, self.options = project, target, store, options
        self.is_dated = bool(target.as_of or options.as_of)
        self.parent, self.previous = self._parent_lock(), lockfile.read(project, target)
        own_files = project_files.pins(target, project.folder)
        project_files.check(own_files, project.folder)
        secrets.check_target(target, own_files, project.folder, store.cache)
        if not project.os_path.exists():
            lockfile.upgrade_os(project, store)
        shared_os = os_pins.read(project.os_path)
        parent = self.parent.manifest if self.parent else None
        self._inputs = freshness.inputs(target, parent, shared_os.digest, own_files)
        self.earlier = self._earlier_locks()
        self.prefer = self._preferences()
        latest = latest_catalogue(project, target, store, options)
        self.channel = conda.Channel(store, self._date(latest))
        self.base = Manifest(
            format=manifest.FORMAT,
            target=target.name,
            inputs=self._inputs,
            requirements_digest="",
            as_of=self.channel.as_of,
            python=target.python,
            accelerator=target.accelerator,
            named=(),
            env=dict(sorted(target.env.items())),
            checks=target.checks,
            deadlines=dict(sorted(target.deadlines.items())),
            rehearsals=dict(sorted(target.rehearsals.items())),
            debs=pinning.add_packages(store, shared_os.base, target.system_packages, self._earlier_debs()),
            conda=self.pin_conda(None),
            wheels=(),
            files=own_files,
            without=target.without,
            compression=target.compression,
        )
        self.catalogue = latest.at(self.base.interpreter.version, self.base.as_of)
        self.sources = Sources(self.catalogue, self.base, [*options.pinned, *self._reusable_wheels()])
        self.wanted = self.catalogue.platform.applying(pallas.requirements(target))

    def kept_build_tools(self) -> list[BuildTools]:
        if not (self.options.keeps_build_tools and self.previous):
            return []
        lock = self.previous.manifest
        others = (lock.inputs.keys() | self._inputs.keys()) - {"requirements", "constraints"}
        is_same = self._is_unchanged(self.previous, *others)
        return list(lock.build_tools) if is_same else []

    def _parent_lock(self) -> Lock | None:
        if (parent := self.target.parent) is None:
            return None
        if stale := freshness.problems(self.project, parent):
            raise InputError(
                f"{self.target.name} starts from {parent.name}, whose lock is stale: {'; '.join(stale)}.",
                f"Run `tpuenv lock {parent.name}` first.",
            )
        return lockfile.read(self.project, parent)

    def _is_unchanged(self, lock: Lock, *inputs: str) -> bool:
        return all(lock.manifest.inputs.get(name) == self._inputs.get(name) for name in inputs)

    def _earlier_locks(self) -> list[Lock]:
        """Lists the locks to take pins from. The later one wins, which is the parent's if that changed."""
        order = [self.parent, None if self.options.upgrade else self.previous]
        if self.previous and not self._is_unchanged(self.previous, "parent"):
            order.reverse()
        return [lock for lock in order if lock]

    def _earlier_debs(self) -> list[Deb]:
        return [deb for lock in self.earlier if self._is_unchanged(lock, "os") for deb in lock.manifest.debs]

    def _preferences(self) -> dict[str, Version]:
        """Gives the versions that the resolver should keep. A package that is upgraded frees its family."""
        found = {name: x for lock in self.earlier for name, x in parse(lock.body).versions.items()}
        found |= {name: Version(x) for lock in self.earlier for name, x in lock.manifest.versions.items()}
        moving = {*self.options.upgrade_packages, "libtpu-nightly"}
        if self.earlier and "libtpu" not in self.earlier[-1].manifest.versions:
            # The target has left its parent's libtpu behind, so holding that would only contradict its jax.
            moving.add("libtpu")
        for family in (JAX | {"libtpu"}, TORCH):
            if self.options.upgrade_packages & family:
                moving |= family
        return {name: version for name, version in found.items() if name not in moving}

    def _date(self, latest: Catalogue) -> datetime.date:
        if self.options.as_of:
            return self.options.as_of
        day = self.target.as_of or (self.parent.manifest.as_of if self.parent else None)
        if day is None:
            day = today()
        elif self.previous and self._is_unchanged(self.previous, "as-of", "parent"):
            # A date given once with --as-of holds until the target's own changes.
            day = self.previous.manifest.as_of
        if self.target.follows and not self.is_dated:
            # The project may have come to need a newer release, and its target isn't edited for that.
            day, _ = newest.needed_day(self.target, latest, self.prefer, day)
        return day

    def pin_conda(self, torch: Mapping[str, Version] | None) -> tuple[Conda, ...]:
        """Pins the interpreter, and `torch`'s packages. With None, whichever were pinned before will do.

        An earlier solution is reused while it still answers the question, which spares a large download.
        """
        python, channel = self.target.python, self.channel
        last = self.earlier[-1].manifest if self.earlier else None
        keep = [pin for pin in (last.conda if last else ()) if pin.name not in self.options.upgrade_packages]
        if last and last.python == python and last.as_of <= channel.as_of and len(keep) == len(last.conda):
            provided = {pin.provides: Version(pin.version) for pin in keep if pin.provides}
            if torch is None or provided == torch:
                return last.conda
        return channel.solve(python, torch or {}, keep)

    def _reusable_wheels(self) -> Iterator[Wheel]:
        """Gives the earlier pins that may stay, those of the later lock first."""
        for lock in (one.manifest for one in reversed(self.earlier)):
            for wheel in lock.wheels if lock.python == self.base.python else ():
                # A wheel that we compiled stays only while the system that it was compiled on does.
                is_compiled_here = wheel.source and not wheel.filename.endswith("-any.whl")
                is_outdated = is_compiled_here and lock.debs != self.base.debs
                if not is_outdated and wheel.name not in self.options.upgrade_packages:
                    yield replace(wheel, layer="")


def latest_catalogue(project: Project, target: Target, store: Store, options: Options) -> Catalogue:
    """Gives the indexes as they are today, before a date or an interpreter is chosen."""
    platform = Platform(f"{target.python}.99", today())
    # An upgrade lets a package change its version but not its index, so the previous lock counts even then.
    locks = [lockfile.read(project, one) for one in (target.parent, target) if one]
    earlier = [*tools_of(*locks), *wheels_of(*locks)]
    wanted = platform.applying([*target.requirements, *target.constraints])
    upgrading = origins.remembered(earlier).keys() if options.upgrade else options.upgrade_packages
    before, now = locks[-1].manifest.inputs if locks[-1] else {}, freshness.inputs(target, None, "")
    has_new_indexes = any(before.get(key) != now.get(key) for key in ("extra-indexes", "find-links"))
    found = origins.Origins(store, target, earlier, wanted, upgrading, has_new_indexes)
    return Catalogue(store, platform, found)


def wheels_of(*locks: Lock | None) -> list[Wheel]:
    return [wheel for lock in locks if lock for wheel in lock.manifest.wheels]


def tools_of(*locks: Lock | None) -> list[Wheel]:
    return [tool for lock in locks if lock for one in lock.manifest.build_tools for tool in one.wheels]
