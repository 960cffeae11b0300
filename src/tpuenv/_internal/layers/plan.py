"""From a lock to the list of layers, each with its inputs and a way to write it."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import IO

from msgspec.structs import replace

from tpuenv._internal.archive import folder
from tpuenv._internal.archive.entries import Entry
from tpuenv._internal.cache.code_hash import code_hash
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.layers import contents, extras
from tpuenv._internal.layers.bytecode import Compiler
from tpuenv._internal.model.manifest import CODE_LAYER, Compression, Deb, Manifest, Pin
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import NO_TPU, Layer
from tpuenv._internal.oci.layer import LayerWriter
from tpuenv._internal.utils import files

NOT_HASHED = ("compat.releases", "layers.extras", "oci.image")
"""Whatever these modules contribute to a layer is among its step's pins or inputs."""


@dataclasses.dataclass(frozen=True, eq=False)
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

    @cached_property
    def key(self) -> str:
        """The layer's name in the cache. Steps with equal keys write equal bytes."""
        code, pins = code_hash(__name__, NOT_HASHED), [pin.content for pin in self.needs]
        return files.digest(files.canonical([code, self.name, pins, self.inputs, self.compression]))

    def write(self, stream: IO[bytes], unpacked: folder.Writer | None = None) -> Layer:
        writer = LayerWriter(stream, self.compression, unpacked)
        with contents.reporting_damage(self.pins):
            writer.add_all(self.entries())
        digest, diff_id = writer.finish()
        largest_first = sorted(self.pins, key=lambda pin: -pin.size)
        return Layer(
            name=self.name,
            digest=digest,
            diff_id=diff_id,
            size=writer.size,
            unpacked_size=writer.unpacked_size,
            packages=tuple(f"{pin.name} {pin.version}".strip() for pin in largest_first),
            notes=tuple(self.notes()),
            fingerprints=bytes(writer.fingerprints),
        )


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
        mark = list(extras.libtpu_mark(pins))
        entries = partial(_packages, pins, compiler.entries, mark)
        found.append(Step(layer, pins, [*pins, *compiler.pins], entries, contents.summary(mark)))
    if lock.files:
        found.append(Step("files", lock.files, lock.files, partial(contents.file_entries, lock.files, store)))
    own = list(extras.entries(lock))
    found.append(Step("tpuenv", pins=(), needs=(), entries=lambda: own, inputs=contents.summary(own)))
    if wheels := lock.own_wheels:
        # The project's own wheels get no bytecode, since each edit would wait for it.
        entries = partial(_packages, wheels, partial(contents.package_entries, store=store))
        found.append(Step(CODE_LAYER, wheels, wheels, entries))
    return [dataclasses.replace(step, compression=lock.compression) for step in found]


def _groups(pins: Sequence[Pin], first: str = "") -> list[tuple[str, list[Pin]]]:
    groups: dict[str, list[Pin]] = {}
    for pin in pins:
        groups.setdefault(pin.layer, []).append(pin)
    # Docker stores a layer again whenever one below it changes, so the small ones, which move most, go last.
    # Only the size's order of magnitude counts, since a new release seldom changes that.
    magnitudes = {name: len(str(sum(pin.size for pin in group))) for name, group in groups.items()}
    order = sorted(groups, key=lambda name: (name != first, -magnitudes[name], name))
    return [(name, groups[name]) for name in order]


def _packages(
    pins: Sequence[Pin], entries_of: Callable[[Pin], Iterable[Entry]], last: Iterable[Entry] = ()
) -> Iterator[Entry]:
    return chain(*map(entries_of, pins), last)


def _os_steps(lock: Manifest, store: Store) -> Iterator[Step]:
    # Debian's libraries take long to import, so only a build that writes one of these layers loads them.
    def payload(pins: Sequence[Deb]) -> Iterator[Entry]:
        from tpuenv._internal.debian import layout, unpack

        if pins is base:
            yield from layout.skeleton()
        for pin in pins:
            yield from unpack.payload(store.fetch(pin))

    def state() -> Iterator[Entry]:
        from tpuenv._internal.debian import configure

        return configure.state([store.fetch(pin) for pin in lock.debs], libraries)

    def skipped() -> list[str]:
        from tpuenv._internal.debian import scripts

        names = ", ".join(scripts.skipped_scripts([store.fetch(pin) for pin in added]))
        return [f"the install scripts of these system packages were not run: {names}"] if names else []

    base = [pin for pin in lock.debs if pin.layer == "os"]
    added = [pin for pin in lock.debs if pin.layer != "os"]
    libraries = extras.first_libraries(lock)
    yield Step("os", base, base, partial(payload, base))
    if added:
        yield Step("system", added, added, partial(payload, added), notes=skipped)
    yield Step("os-state", (), lock.debs, state, libraries)
