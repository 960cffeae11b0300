"""Pins the operating system: the set that all targets share, and what one target adds to it."""

import difflib
from collections.abc import Sequence

from msgspec.structs import replace

from tpuenv._internal.debian.archive import Archive
from tpuenv._internal.debian.index import RELEASE, Index, load_index
from tpuenv._internal.debian.package import Package, Relation
from tpuenv._internal.debian.solver import Solver
from tpuenv._internal.model.manifest import Deb
from tpuenv._internal.model.os_pins import FORMAT, OsPins
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files
from tpuenv.errors import InputError

BASE = (
    "apt",
    "ca-certificates",
    "libgomp1",
    "libstdc++6",
    "mawk",
    "netbase",
    "passwd",
    "tzdata",
    # The layers are merged already; without this, a dependency brings usrmerge and all of Perl.
    "usr-is-merged",
)
"""What every image has, beside Debian's essential packages."""
SANDBOX = ("bubblewrap",)


def resolve_os(store: Store) -> OsPins:
    """Pins today's packages."""
    index = load_index(store)
    base = Solver(index).solve([*index.essential, *BASE])
    sandbox = Solver(index).solve(SANDBOX)
    return OsPins(
        format=FORMAT,
        release=RELEASE,
        base=tuple(replace(pin, layer="os") for pin in _pins(store, base)),
        sandbox=tuple(_pins(store, sandbox)),
    )


def add_packages(
    store: Store, base: Sequence[Deb], names: Sequence[str], previous: Sequence[Deb] = ()
) -> tuple[Deb, ...]:
    """Pins `base`, and `names` with all that they depend on. Pins of `previous` stay where they can."""
    if not names:
        return tuple(base)
    index = load_index(store)
    solver = Solver(index, _describe(store, index, base), _describe(store, index, previous))
    for name in names:
        _check_name(name, solver, index)
    in_base = {pin.name for pin in base}
    pins = _pins(store, solver.solve(names))
    return (
        *(replace(pin, layer="os") for pin in pins if pin.name in in_base),
        *(replace(pin, layer="system") for pin in pins if pin.name not in in_base),
    )


def unknown(store: Store, names: Sequence[str]) -> list[str]:
    """Picks the names that our release of Debian has no package for."""
    solver = Solver(load_index(store))
    return [name for name in names if not solver.candidates(Relation(name))]


def _check_name(name: str, solver: Solver, index: Index) -> None:
    if not solver.candidates(Relation(name)):
        near = difflib.get_close_matches(name.lower(), index.names, n=3, cutoff=0.7)
        raise InputError(
            f"Debian {RELEASE} has no package named {name!r} in main.",
            f"Did you mean {' or '.join(near)}?" if near else "Look it up on https://packages.debian.org.",
        )


def _describe(store: Store, index: Index, pins: Sequence[Deb]) -> list[Package]:
    """Adds each pin's relations. They come from the index, or from the file once the index drops it."""
    found = []
    for pin in pins:
        listed = next((item for item in index.versions(pin.name) if item.pin.sha256 == pin.sha256), None)
        if listed:
            found.append(Package(pin, listed.priority, listed.depends, listed.conflicts, listed.provides))
            continue
        archive = Archive(store.fetch(pin), pin.filename)
        try:
            found.append(Package.of(pin, archive.control))
        except ValueError as error:
            raise archive.fault(error) from None
    return found


def _pins(store: Store, packages: Sequence[Package]) -> list[Deb]:
    pins = [package.pin for package in packages]
    store.fetch_all(pin for pin in pins if not pin.sha1)
    return [pin if pin.sha1 else replace(pin, sha1=files.file_hash(store.fetch(pin), "sha1")) for pin in pins]
