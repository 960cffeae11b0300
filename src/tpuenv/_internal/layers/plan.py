"""From a lock to the list of layers, each with its inputs and a way to make its entries."""

import dataclasses
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import cast

import zstandard
from msgspec.structs import replace
from zlib_ng import zlib_ng

from tpuenv._internal.archive.entries import Entry
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.conda import unpack as conda_unpack
from tpuenv._internal.layers import extras
from tpuenv._internal.layers.bytecode import Compiler
from tpuenv._internal.model.manifest import CODE_LAYER, Compression, Conda, Deb, File, Manifest, Pin, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import NO_TPU
from tpuenv._internal.utils import files
from tpuenv._internal.wheel import unpack as wheel_unpack
from tpuenv.errors import FaultError

DAMAGE: tuple[type[Exception], ...] = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    cast(type[Exception], zlib_ng.error),
    zstandard.ZstdError,
    EOFError,
    KeyError,
    UnicodeError,
)
"""What the libraries raise for a package that has the pinned hash and still can't be unpacked."""


@dataclasses.dataclass(frozen=True)
class Step:
    """One layer that is to be made."""

    name: str
    pins: Sequence[Pin]
    """The packages that the layer holds."""
    needs: Sequence[Pin]
    """Every file that making it reads."""
    entries: Callable[[], Iterable[Entry]]
    inputs: object = None
    """What else its bytes depend on."""
    notes: Callable[[], list[str]] = list
    compression: Compression = "gzip"

    @property
    def size(self) -> int:
        return sum(pin.size for pin in self.pins)

    @property
    def cost(self) -> int:
        """Estimates the work. A wheel is mostly copied, while other packages are compressed again."""
        return sum(pin.size * _cost_per_byte(pin) for pin in self.pins or self.needs)


def _cost_per_byte(pin: Pin) -> int:
    """A wheel of pure Python costs most, since all of it is compiled to bytecode."""
    if not isinstance(pin, Wheel):
        return 10
    return 40 if pin.filename.endswith("-any.whl") and pin.name not in LIBTPUS else 1


def least_size(pin: Pin) -> int:
    """Gives the room that a pin's files are sure to take, in a layer or unpacked.

    A package is compressed already, so it doesn't shrink. A user's file or a wheel that we built may shrink
    to nothing, and so may a package of which only a part is taken.
    """
    if isinstance(pin, Wheel):
        return 0 if pin.source or pin.member else pin.size
    return pin.size if isinstance(pin, Conda) else 0


def without_runtimes(lock: Manifest) -> Manifest:
    """Takes every libtpu out. If one stayed, the other framework would load it too."""
    return replace(
        lock,
        wheels=tuple(pin for pin in lock.wheels if pin.name not in LIBTPUS),
        runtimes=tuple(replace(runtime, sha256=None) for runtime in lock.runtimes),
    )


def variant(lock: Manifest, no_tpu: bool) -> tuple[Manifest, str]:
    """Gives the lock as it is really built, which may be without libtpu, and the image's name."""
    if no_tpu or lock.unpinned:
        return without_runtimes(lock), lock.target + NO_TPU
    return lock, lock.target


def steps(lock: Manifest, store: Store, rebuild: bool = False) -> list[Step]:
    """Lists the layers from the bottom up. What changes least often, and is most shared, lies lowest."""
    compiler = Compiler(lock, store, rebuild)
    found = list(_os_steps(lock, store))
    for layer, pins in [*_groups(lock.conda, first="python"), *_groups(lock.wheels)]:
        found.append(Step(layer, pins, [*pins, *compiler.pins], partial(_packages, pins, compiler, store)))
    if lock.files:
        found.append(Step("files", lock.files, lock.files, partial(file_entries, lock.files, store)))
    own = list(extras.entries(lock))
    contents = [(entry.path, entry.link, entry.read()) for entry in own]
    found.append(Step("tpuenv", pins=(), needs=(), entries=lambda: own, inputs=contents))
    if wheels := lock.own_wheels:
        found.append(Step(CODE_LAYER, wheels, wheels, partial(_project, wheels, store)))
    return [dataclasses.replace(step, compression=lock.compression) for step in found]


def _project(wheels: Sequence[Wheel], store: Store) -> Iterator[Entry]:
    """These get no bytecode, since each edit would wait for it."""
    for pin in wheels:
        yield from package_entries(pin, store)


def _groups(pins: Sequence[Pin], first: str = "") -> list[tuple[str, list[Pin]]]:
    groups: dict[str, list[Pin]] = {}
    for pin in pins:
        groups.setdefault(pin.layer, []).append(pin)
    # Docker stores a layer again whenever one below it changes, so the small ones, which move most, go last.
    return sorted(groups.items(), key=lambda item: (item[0] != first, -_weight(item[1]), item[0]))


def _weight(pins: Sequence[Pin]) -> int:
    """Gives the size's order of magnitude, which a new release seldom changes."""
    return len(str(sum(pin.size for pin in pins)))


def _packages(pins: Sequence[Pin], compiler: Compiler, store: Store) -> Iterator[Entry]:
    for pin in pins:
        yield from compiler.add(package_entries(pin, store), pin)
    yield from extras.libtpu_mark(pins)


def file_entries(pins: Sequence[File], store: Store) -> Iterator[Entry]:
    for pin in pins:
        mode = 0o755 if pin.executable else 0o644
        yield Entry(pin.destination, "file", mode, pin.size, files.file_chunks(store.fetch(pin)))


def package_entries(pin: Pin, store: Store, *, relocating: bool = True) -> Iterator[Entry]:
    path = store.fetch(pin)
    try:
        if isinstance(pin, Conda):
            yield from conda_unpack.entries(path, pin, relocating=relocating)
        elif isinstance(pin, Wheel):
            yield from wheel_unpack.entries(path, pin, movable=not relocating)
    except DAMAGE as error:
        raise FaultError(f"{pin.filename} can't be unpacked: {error}.", "Pin another release.") from None


def _os_steps(lock: Manifest, store: Store) -> Iterator[Step]:
    def payload(pins: Sequence[Deb], with_skeleton: bool) -> Iterator[Entry]:
        from tpuenv._internal import debian

        if with_skeleton:
            yield from debian.skeleton()
        for pin in pins:
            yield from debian.payload(store.fetch(pin))

    def state() -> Iterator[Entry]:
        from tpuenv._internal import debian

        return debian.state([store.fetch(pin) for pin in lock.debs], libraries)

    def skipped() -> list[str]:
        from tpuenv._internal import debian

        names = debian.skipped_scripts([store.fetch(pin) for pin in added])
        if not names:
            return []
        return [f"the install scripts of these system packages were not run: {', '.join(names)}"]

    base = [pin for pin in lock.debs if pin.layer == "os"]
    added = [pin for pin in lock.debs if pin.layer != "os"]
    libraries = extras.first_libraries(lock)
    yield Step("os", base, base, partial(payload, base, with_skeleton=True))
    if added:
        yield Step("system", added, added, partial(payload, added, with_skeleton=False), notes=skipped)
    yield Step("os-state", (), lock.debs, state, libraries)
