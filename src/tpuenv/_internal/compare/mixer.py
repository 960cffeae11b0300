"""Environments between a good lock and a bad one."""

import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tpuenv._internal.compat.families import TORCH, is_cuda
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.index.wheels import requirements_of
from tpuenv._internal.layers import plan, variants
from tpuenv._internal.model.manifest import Manifest, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix.drift import Drift
from tpuenv._internal.sdist import from_source


@dataclass(frozen=True)
class Pinned:
    """One side of a bisection."""

    lock: Manifest
    patches: Sequence[Drift] = ()
    """What a prefix holds that no pin can stand for. It is copied from there into each trial."""


class Mixer:
    """Mixes two locks. A change is named after a package, and moves all that must match that package."""

    def __init__(self, first: Pinned, second: Pinned, store: Store, no_tpu: bool = False) -> None:
        good, bad = first.lock, second.lock
        self.good_patches, self.bad_patches = first.patches, second.patches
        # If one side lacks its libtpu, both go without, or that would be a difference that no pin explains.
        for lock in (good, bad):
            no_tpu = variants.choose(lock, store, no_tpu).no_tpu
        self.good, self.bad = (plan.variant(lock, no_tpu)[0] for lock in (good, bad))
        self.store = store
        self._needs: dict[str, list[Requirement]] = {}
        for lock in (self.good, self.bad):
            from_source.ensure(lock.wheels, lock, store)
            store.fetch_all((*lock.conda, *lock.wheels))

    def group(self, package: str) -> str:
        """Names the change that moves this package."""
        both = self.good.versions | self.bad.versions
        if package == "jaxlib" or (package in LIBTPUS and "jax" in both):
            return "jax"
        if package in (*TORCH, *LIBTPUS) or is_cuda(package):
            return "torch"
        # conda-forge's torch was solved together with its interpreter.
        with_torch = any(pin.provides for lock in (self.good, self.bad) for pin in lock.conda)
        return "torch" if package == "python" and with_torch else package

    def _of_wheel(self, wheel: Wheel) -> str:
        return "torch" if wheel.member else self.group(wheel.name)

    @cached_property
    def changes(self) -> list[str]:
        """Lists the changes from the good lock to the bad one. Each comes after those that it needs."""
        old, new = ({(self._of_wheel(x), x.content) for x in lock.wheels} for lock in (self.good, self.bad))
        found = {group for group, _ in old ^ new}
        before = {(one.name, one.version, one.text) for one in self.good_patches}
        after = {(one.name, one.version, one.text) for one in self.bad_patches}
        found |= {self.group(name) for name, _, _ in before ^ after}
        if [pin.sha256 for pin in self.good.conda] != [pin.sha256 for pin in self.bad.conda]:
            found.add(self.group("python"))
        return sorted(found, key=lambda group: (len(self.closure([group])), group))

    def mix(self, applied: Collection[str]) -> Manifest:
        """Gives the good lock with these changes applied."""

        def side(group: str) -> Manifest:
            return self.bad if group in applied else self.good

        wheels, runtimes = [], []
        for lock in (self.good, self.bad):
            wheels += [wheel for wheel in lock.wheels if side(self._of_wheel(wheel)) is lock]
            for runtime in lock.runtimes:
                if side("jax" if runtime.framework == "jax" else "torch") is lock:
                    runtimes.append(runtime)
        conda = side(self.group("python")).conda
        mixed = replace(self.bad, conda=conda, wheels=tuple(wheels), runtimes=tuple(runtimes))
        named = {*self.good.named, *self.bad.named} & mixed.versions.keys()
        checks = set(self.good.checks) & set(self.bad.checks)
        return replace(mixed, named=tuple(sorted(named)), checks=tuple(sorted(checks)))

    def patches(self, applied: Collection[str]) -> list[Drift]:
        """Gives what to copy into the environment of `mix`."""
        kept = [one for one in self.good_patches if self.group(one.name) not in applied]
        return kept + [one for one in self.bad_patches if self.group(one.name) in applied]

    def closure(self, applied: Collection[str]) -> frozenset[str]:
        """Adds every change that the packages' own requirements then ask for."""
        found = set(applied)
        while more := set(self._unmet(self.mix(found), found)) - found:
            found |= more
        return frozenset(found)

    def _unmet(self, mixed: Manifest, applied: Collection[str]) -> Iterator[str]:
        versions, later = mixed.versions, self.bad.versions
        for wheel in (wheel for wheel in mixed.wheels if not wheel.member):
            for need in self._requirements(wheel):
                name = canonicalize_name(need.name)
                if name in versions and need.specifier.contains(versions[name], prereleases=True):
                    continue
                # Only what this mixing broke counts: a real machine's list often disagrees with itself.
                own, other = self._of_wheel(wheel), self.group(name)
                if own in applied and other not in applied and versions.get(name) != later.get(name):
                    yield other
                elif other in applied and own not in applied and wheel.version != later.get(wheel.name):
                    yield own

    def _requirements(self, wheel: Wheel) -> list[Requirement]:
        if wheel.sha256 not in self._needs:
            with zipfile.ZipFile(self.store.cache.path("files", wheel.sha256)) as archive:
                self._needs[wheel.sha256] = requirements_of(archive, self.bad)
        return self._needs[wheel.sha256]
