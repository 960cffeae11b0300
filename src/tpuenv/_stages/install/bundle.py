"""An environment as a folder of plain files that installs with no network, and with no tpuenv."""

import os
from collections.abc import Iterator
from pathlib import Path

from tpuenv._formats.entries import Entry
from tpuenv._formats.oci.layer import LayerWriter
from tpuenv._ground.model.manifest import Manifest
from tpuenv._ground.store import room
from tpuenv._ground.store.downloads import Store
from tpuenv._ground.util import files, parallel, ui
from tpuenv._means.layers import plan
from tpuenv._means.prefix import parts, place, record, swap
from tpuenv._means.prefix.parts import Part, Placeholders
from tpuenv._stages.install import stage as install
from tpuenv.errors import InputError

FORMAT = 1
PARTS = 8
_INSTALLER = [
    Path(place.__file__).parent / "inside/install.py",
    *(Path(str(module.__file__)) for module in (place, record, swap)),
]


def write(lock: Manifest, output: Path, store: Store, *, no_tpu: bool = False, kernel: bool = True) -> int:
    """Writes the bundle, and gives its size. No file has an archive's suffix, or Kaggle would unpack it."""
    output = Path(os.path.realpath(output))
    _require_empty(output)
    lock, name = plan.variant(lock, no_tpu)
    every = parts.of(lock, store, kernel)
    pins = [part.pin for part in every if part.pin]
    least = sum(plan.least_size(pin) for pin in pins)
    # Asking for the downloads' size also keeps the cached ones from being removed to make room.
    downloads = store.download_size(pins)
    if room.is_on_caches_disk(output, store.cache):
        least += downloads
    room.require(store.cache, "The bundle", least, folder=output)
    install.obtain(pins, lock, store)
    ui.say(f"Packing {ui.count(len(every) - 1, 'package')}")
    # The archives are unpacked at the same time, so no path may be in two of them. Where packages share a
    # path, the last one owns it, as in an image.
    owners = {entry.path: part for part in every for entry in part.entries({})}
    placeholders: Placeholders = {}

    def entries(group: list[Part]) -> Iterator[Entry]:
        for part in group:
            for entry in part.entries(placeholders):
                if owners[entry.path] is part:
                    yield parts.rooted(entry)

    with swap.workspace(output) as work:
        # Another export may have finished while we waited.
        _require_empty(output)
        folder = work / "bundle"
        folder.mkdir()
        by_size = sorted(every, key=lambda part: -part.size)

        def pack(number: int) -> tuple[str, str]:
            with (folder / f"part-{number}.tpuenv").open("wb", buffering=files.CHUNK) as stream:
                writer = LayerWriter(stream)
                writer.add_all(entries(by_size[number::PARTS]))
                digest, _ = writer.finish()
            return f"part-{number}.tpuenv", digest.removeprefix("sha256:")

        packed = dict(parallel.each(pack, range(PARTS), parallel.cores()))
        about = {"format": FORMAT, "name": name, "accelerator": lock.accelerator, "lock": lock.digest}
        files.write(
            folder / "bundle.json", files.canonical(about | {"parts": packed, "placeholders": placeholders})
        )
        for source in _INSTALLER:
            files.write(folder / source.name, source.read_bytes())
        size = sum(path.stat().st_size for path in folder.iterdir())
        if output.exists():
            for path in list(folder.iterdir()):
                path.rename(output / path.name)
        else:
            folder.rename(output)
    return size


def _require_empty(output: Path) -> None:
    hint = "Give --output a new or empty folder."
    try:
        if not swap.is_empty(output):
            raise InputError(f"{output} exists.", hint)
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"{output} can't hold a bundle: {error.strerror}.", hint) from None
