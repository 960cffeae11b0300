"""Making the layers that the cache lacks, side by side, each as soon as its downloads have come."""

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from tpuenv._internal.archive import folder
from tpuenv._internal.cache import disk_space
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.layers.plan import Step
from tpuenv._internal.model.manifest import Pin, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import Layer
from tpuenv._internal.utils import files, parallel, ui

_LIKELY_GROWTH = 2
"""Layers and their bytecode take up to about twice the size of their packages. So do the unpacked files."""
Made = Callable[[Layer, Path], None]


class _Record(msgspec.Struct):
    layer: Layer
    stamp: tuple[int, ...]
    """What the file system said of the layer's file when it was last known to be sound."""


def missing(steps: Sequence[Step], cache: Cache) -> list[Step]:
    return [step for step in steps if _cached(step, cache) is None]


def layers(
    steps: Sequence[Step], store: Store, rebuild: bool = False, made: Made | None = None, unpack: bool = False
) -> tuple[Layer, ...]:
    """Gives each step's layer. Wheels that are built from source must be in the store already.

    `unpack` also leaves each new layer unpacked in the cache, as the sandbox needs it.
    """
    found = {step: layer for step in steps if not rebuild and (layer := _cached(step, store.cache))}
    if wanted := [step for step in steps if step not in found]:
        _require_disk_space(wanted, store, rebuild, unpack)
        some = "" if len(wanted) == len(steps) else f"{len(wanted)} of "
        title = f"Building {some}{ui.count(len(steps), 'layer')}"
        found |= _make_all(wanted, title, store, rebuild, made, unpack)
    return tuple(found[step] for step in steps)


def _require_disk_space(steps: Sequence[Step], store: Store, rebuild: bool, unpack: bool) -> None:
    downloads = store.download_size(pin for step in steps for pin in step.needs)
    # A layer that is rebuilt takes the place of its cached copy.
    new = missing(steps, store.cache) if rebuild else steps
    least = sum(disk_space.least_size(pin) for step in new for pin in step.pins)
    likely = sum(step.size for step in new) * _LIKELY_GROWTH
    if unpack:
        least, likely = least * 2, likely * 2
    disk_space.require(store.cache, "Building", downloads + least, downloads + likely)


def _cached(step: Step, cache: Cache) -> Layer | None:
    """Gives the step's layer, if the cache has it undamaged.

    The layer is hashed only if its file was touched since we last saw it, so a build with nothing to do
    reads none.
    """
    record = cache.read_record("layers", step.key, _Record)
    if record is None:
        return None
    blob = cache.path("blobs", record.layer.digest)
    if not os.path.lexists(blob):
        return None
    is_readable = blob.is_file() and os.access(blob, os.R_OK)
    if not (is_readable and (_stamp(blob) == record.stamp or files.file_hash(blob) == blob.name)):
        cache.report_damage(blob, f"the layer {step.name}")
        return None
    _note_use(step, record.layer, cache)
    return record.layer


def _stamp(blob: Path) -> tuple[int, ...]:
    """Changes whenever the file is written to, since no program can set its change time back."""
    status = blob.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns


def _note_use(step: Step, layer: Layer, cache: Cache) -> None:
    """Marks the layer as recently used, which gives it a new stamp."""
    blob = cache.path("blobs", layer.digest)
    os.utime(blob)
    cache.write_record("layers", step.key, _Record(layer, _stamp(blob)))


def _make_all(
    steps: list[Step], title: str, store: Store, rebuild: bool, made: Made | None, unpack: bool
) -> dict[Step, Layer]:
    # One worker is often waiting for an upload, so a spare one keeps the cores busy.
    workers = min(parallel.cores() + bool(made), parallel.MAX_WORKERS)
    # The costliest start first, so that no core is left idle at the end.
    waiting, choosing = sorted(steps, key=_cost, reverse=True), threading.Lock()
    cache, found = store.cache, dict[Step, Layer]()
    with (
        store.downloading(pin for step in waiting for pin in step.needs) as download,
        ui.progress(title, sum(step.size for step in steps)) as advance,
    ):

        def make_next(_: object) -> None:
            with parallel.holding(choosing):
                step = waiting.pop(_first_ready(waiting, store))
            with cache.lock("layers", step.key):
                # Another build may have made it while we waited for the lock.
                layer = None if rebuild else _cached(step, cache)
                found[step] = layer = layer or _make(step, cache, unpack)
            if made:
                made(layer, cache.path("blobs", layer.digest))
            advance(step.size)

        parallel.together(download, lambda: parallel.each(make_next, steps, workers))
    return found


def _cost(step: Step) -> int:
    return sum(pin.size * _cost_per_byte(pin) for pin in step.pins or step.needs)


def _cost_per_byte(pin: Pin) -> int:
    """Estimates the work: binary wheels are copied, other packages recompressed, and pure Python compiled."""
    if not isinstance(pin, Wheel):
        return 10
    return 40 if pin.filename.endswith("-any.whl") and pin.name not in LIBTPUS else 1


def _first_ready(steps: Sequence[Step], store: Store) -> int:
    """Waits until all the downloads of some step have come, and gives its position."""
    while True:
        for position, step in enumerate(steps):
            if all(map(store.is_fetched, step.needs)):
                return position
        parallel.sleep(parallel.POLL)


def _make(step: Step, cache: Cache, unpack: bool) -> Layer:
    with cache.scratch() as scratch:
        (scratch / "tree").mkdir()
        unpacked = folder.Writer(scratch / "tree")
        with (scratch / "layer").open("wb", buffering=files.CHUNK) as stream:
            layer = step.write(stream, unpacked if unpack else None)
        blob = cache.path("blobs", layer.digest)
        if blob.is_dir():
            cache.remove(blob)
        os.replace(scratch / "layer", blob)

        def move_in(tree: Path) -> dict[str, int]:
            os.replace(scratch / "tree", tree)
            return unpacked.crcs

        if unpack:
            cache.tree(layer.digest, move_in, [pin.sha256 for pin in step.pins])
    _note_use(step, layer, cache)
    return layer
