"""In which releases each name exists. `ci/names` measures the tables from the wheels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
from packaging.version import Version

from tpuenv._internal.compat.releases import load
from tpuenv._internal.utils import places

PACKAGES = ("jax", "flax", "torch-xla", "numpy", "scipy")
ITSELF = "."
"""The name under which a module is listed among its own names."""


class Table(msgspec.Struct, frozen=True):
    releases: list[Version]
    by_minor: bool
    """Only the last release of each minor one was measured."""
    modules: dict[str, dict[str, str]]
    """Each module's names, under the spans of positions in `releases` that have them, like `0-7,9-9`."""

    def _entries(self, module: str) -> Iterator[tuple[list[Version], list[str]]]:
        """Gives pairs of some releases and of the module's names that exactly those releases have."""
        for spans, names in self.modules.get(module, {}).items():
            versions = []
            for span in spans.split(","):
                first, last = map(int, span.split("-"))
                versions += self.releases[first : last + 1]
            yield versions, names.split()

    def having(self, module: str, name: str = ITSELF) -> list[Version]:
        """Gives the releases in which the module has that name, or has a submodule of that name."""
        found: set[Version] = set()
        for versions, names in self._entries(module):
            if name in names:
                found.update(versions)
        if name != ITSELF:
            found.update(self.having(f"{module}.{name}"))
        return sorted(found)

    @property
    def span(self) -> str:
        return f"from {self.label(self.releases[0])} to {self.label(self.releases[-1])}"

    def knows_names_of(self, module: str) -> bool:
        return any(names != [ITSELF] for _, names in self._entries(module))

    def measured(self, version: Version) -> Version | None:
        """Gives the measured release whose names count for this one."""
        depth = 2 if self.by_minor else 3
        return next((v for v in self.releases if _padded(v)[:depth] == _padded(version)[:depth]), None)

    def label(self, version: Version) -> str:
        return f"{version.major}.{version.minor}" if self.by_minor else str(version)

    def of_release(self, version: Version) -> dict[str, set[str]]:
        found = {
            module: {
                name for versions, names in self._entries(module) if version in versions for name in names
            }
            for module in self.modules
        }
        return {module: names - {ITSELF} for module, names in found.items() if names}


def _padded(version: Version) -> tuple[int, ...]:
    return *version.release, 0, 0


@dataclass(frozen=True)
class Life:
    """One unbroken run of releases that have a name."""

    first: Version
    last: Version
    added: str
    """The release that added the name. It is empty if the oldest measured release has it."""
    removed: str
    """The release that removed the name. It is empty if the newest release has it."""

    def __str__(self) -> str:
        parts = [f"{verb} in {at}" for verb, at in (("added", self.added), ("removed", self.removed)) if at]
        return " and ".join(parts) or f"in every release from {self.first} on"


def lives(of: Table, module: str, name: str = ITSELF) -> list[Life]:
    having, found = set(of.having(module, name)), []
    first = None
    for version, following in zip(of.releases, [*of.releases[1:], None], strict=True):
        if first is None and version in having:
            first = version
        if first and following not in having:
            added = of.label(first) if first != of.releases[0] else ""
            found.append(Life(first, version, added, of.label(following) if following else ""))
            first = None
    return found


def in_full(dotted: str) -> str:
    """Spells out the `np` or `jnp` with which a dotted name may start."""
    top, dot, rest = dotted.partition(".")
    return {"np": "numpy", "jnp": "jax.numpy"}.get(top, top) + dot + rest


def owner(module: str) -> str | None:
    package = module.partition(".")[0].replace("_", "-")
    return package if package in PACKAGES else None


def path(package: str) -> Path:
    return places.DATA / "names" / f"{package}.json"


@cache
def table(package: str) -> Table:
    return load(path(package), Table)
