"""Each package of an environment, unpacked once in the cache."""

import json
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.archive import folder
from tpuenv._internal.archive.entries import Entry, file
from tpuenv._internal.cache import inventory
from tpuenv._internal.cache.code_hash import code_hash
from tpuenv._internal.conda.unpack import conda_placeholders
from tpuenv._internal.layers.contents import package_entries
from tpuenv._internal.model.manifest import PREFIX, Conda, Pin, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import record
from tpuenv._internal.utils import files, parallel, ui

KERNEL_SITE = f"{PREFIX}/{record.KERNEL_SITE}"
NOT_HASHED = ("prefix.record",)
"""A package's files are described as it is read from the cache, so no description is cached."""
Placeholders = dict[str, tuple[str, str]]
"""For each file that spells out its prefix: the text to replace, and "binary" or "text"."""


@dataclass(frozen=True)
class Unpacked:
    root: Path
    files: dict[str, str]
    """Each file's description, as in a prefix's record."""
    placeholders: Placeholders


def entries(pin: Pin, store: Store, placeholders: Placeholders) -> Iterator[Entry]:
    """Gives a package's files, under PREFIX, and adds to `placeholders` as it goes."""
    marked = conda_placeholders(store.fetch(pin), pin) if isinstance(pin, Conda) else {}
    for entry in package_entries(pin, store, movable=True):
        if pin.destination == KERNEL_SITE and not entry.path.startswith(KERNEL_SITE):
            continue
        name = entry.path.removeprefix(f"{PREFIX}/")
        if entry.kind == "file" and name in marked:
            placeholders[name] = marked[name]
        elif isinstance(pin, Wheel) and name.startswith("bin/"):
            data = entry.read()
            entry = file(entry.path, data, entry.mode)
            if data.startswith(f"#!{PREFIX}/".encode()):
                placeholders[name] = PREFIX, "text"
        yield entry


def unpacked(pins: Sequence[Pin], store: Store, fetch: Callable[[Sequence[Pin]], None]) -> list[Unpacked]:
    """Gives each package's files, undamaged. `fetch` must bring the pins that it is given into the store."""
    order = sorted(pins, key=lambda pin: -pin.size)
    keys = store.cache.missing_trees(map(_key, order))
    if missing := [pin for pin in order if _key(pin) in keys]:
        fetch(missing)
        ui.say(f"Unpacking {ui.count(len(missing), 'package')}")
        parallel.each(lambda pin: _unpack(pin, store), missing)
    return [_read(store.cache.path("trees", _key(pin))) for pin in pins]


def is_unpacked(pin: Pin, store: Store) -> bool:
    return store.cache.path("trees", _key(pin)).exists()


def _key(pin: Pin) -> str:
    return files.digest(files.canonical([code_hash(__name__, NOT_HASHED), pin.content]))


def _unpack(pin: Pin, store: Store) -> None:
    def fill(tree: Path) -> dict[str, int]:
        placeholders: Placeholders = {}
        (tree / "root").mkdir()
        crcs = folder.write(entries(pin, store, placeholders), tree / "root", PREFIX)
        (tree / "placeholders").write_text(json.dumps(placeholders))
        return {f"root/{name}": crc for name, crc in crcs.items()}

    store.cache.tree(_key(pin), fill, [pin.sha256])


def _read(tree: Path) -> Unpacked:
    """Describes the files from the cache's inventory, which has their CRCs, so that none is read again."""
    listing = {}
    for path, (mode, size, crc) in inventory.read(tree).items():
        if path.startswith("root/") and not stat.S_ISDIR(mode):
            name = path.removeprefix("root/")
            is_link = stat.S_ISLNK(mode)
            listing[name] = record.describe(f"{tree}/{path}") if is_link else record.of_file(mode, size, crc)
    return Unpacked(tree / "root", listing, json.loads((tree / "placeholders").read_bytes()))
