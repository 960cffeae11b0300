"""Each package of an environment, unpacked once in the cache."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.archive import folder
from tpuenv._internal.layers.code_hash import code_hash
from tpuenv._internal.layers.making import MAX_WORKERS
from tpuenv._internal.model.manifest import PREFIX, Pin
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import record
from tpuenv._internal.prefix.parts import Part, Placeholders
from tpuenv._internal.utils import files, parallel, ui


@dataclass(frozen=True)
class Unpacked:
    root: Path
    files: dict[str, str]
    """Each file's description, as in a prefix's record."""
    placeholders: Placeholders


def unpacked(parts: Sequence[Part], store: Store, fetch: Callable[[Sequence[Pin]], None]) -> list[Unpacked]:
    """Gives each part's files, undamaged. `fetch` must bring the pins that it is given into the store."""
    workers = min(parallel.cores(), MAX_WORKERS)
    order = sorted(parts, key=lambda part: -part.size)
    found = parallel.each(lambda part: store.cache.find_tree(_key(part)), order, workers)
    if missing := [part for part, tree in zip(order, found, strict=True) if tree is None]:
        fetch([part.pin for part in missing if part.pin])
        ui.say(f"Unpacking {ui.count(len(missing), 'package')}")
        parallel.each(lambda part: _unpack(part, store), missing, workers)
    return [_read(store.cache.path("trees", _key(part))) for part in parts]


def is_unpacked(pin: Pin, store: Store) -> bool:
    return store.cache.path("trees", _pin_key(pin)).exists()


def _key(part: Part) -> str:
    assert part.pin
    return _pin_key(part.pin)


def _pin_key(pin: Pin) -> str:
    return files.digest(files.canonical([code_hash(), "part", pin.content]))


def _unpack(part: Part, store: Store) -> None:
    def fill(tree: Path) -> None:
        placeholders: Placeholders = {}
        (tree / "root").mkdir()
        folder.write(part.entries(placeholders), tree / "root", PREFIX)
        (tree / "about").write_text(json.dumps([record.listing(tree / "root"), placeholders]))

    assert part.pin
    store.cache.tree(_key(part), fill, [part.pin.sha256])


def _read(tree: Path) -> Unpacked:
    listing, placeholders = json.loads((tree / "about").read_bytes())
    return Unpacked(tree / "root", listing, placeholders)
