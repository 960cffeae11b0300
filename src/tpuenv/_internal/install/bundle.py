"""An environment as a folder of plain files that installs with no network, and with no tpuenv."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from tpuenv._internal.archive.entries import Entry
from tpuenv._internal.cache import disk_space
from tpuenv._internal.install.stage import obtain
from tpuenv._internal.layers import plan
from tpuenv._internal.model.manifest import PREFIX, Manifest, Pin
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.layer import LayerWriter
from tpuenv._internal.prefix import kernel_spec, packages, parts, place, record, swap
from tpuenv._internal.prefix.packages import Placeholders
from tpuenv._internal.utils import files, parallel, portable, ui, user_files
from tpuenv.errors import InputError

FORMAT = 1
PARTS = 8
_INSTALLER = [
    Path(place.__file__).parent / "inside/install.py",
    *(Path(str(module.__file__)) for module in (kernel_spec, place, portable, record, swap)),
]
_ABOUT = "bundle.json"
_NAMES = [_ABOUT, *(f"part-{number}.tpuenv" for number in range(PARTS)), *(x.name for x in _INSTALLER)]


class _About(msgspec.Struct):
    lock: str
    parts: dict[str, str]
    installer: dict[str, str] = {}


def write(
    lock: Manifest,
    output: Path,
    store: Store,
    *,
    no_tpu: bool = False,
    kernel: bool = True,
    overwrite: bool = False,
) -> int:
    """Writes the bundle, and gives its size. No file has an archive's suffix, or Kaggle would unpack it."""
    output = Path(os.path.realpath(output))
    lock, name = plan.variant(lock, no_tpu)
    pins = parts.pins(lock, kernel)
    least = sum(disk_space.least_size(pin) for pin in pins)
    # Asking for the downloads' size also keeps the cached ones from being removed to free disk space.
    downloads = store.download_size(pins)
    if disk_space.is_on_caches_disk(output, store.cache):
        least += downloads
    disk_space.require(store.cache, "The bundle", least, folder=output)
    obtain(pins, lock, store)
    ui.say(f"Packing {ui.count(len(pins), 'package')}")
    placeholders: Placeholders = {}

    def entries(pin: Pin | None, noted: Placeholders) -> Iterator[Entry]:
        """Gives a package's files, or tpuenv's own for None."""
        return packages.entries(pin, store, noted) if pin else parts.own_entries(lock, kernel, store, noted)

    # The archives are unpacked at the same time, so no path may be in two of them. Where packages share a
    # path, the last one owns it, as in an image.
    owners = {entry.path: pin for pin in (*pins, None) for entry in entries(pin, {})}
    by_size = [*sorted(pins, key=lambda pin: -pin.size), None]
    with swap.workspace(output) as work:
        folder = work / "bundle"
        folder.mkdir()

        def pack(number: int) -> tuple[str, str]:
            with (folder / f"part-{number}.tpuenv").open("wb", buffering=files.CHUNK) as stream:
                writer = LayerWriter(stream)
                for pin in by_size[number::PARTS]:
                    writer.add_all(_rooted(x) for x in entries(pin, placeholders) if owners[x.path] is pin)
                digest, _ = writer.finish()
            return f"part-{number}.tpuenv", digest.removeprefix("sha256:")

        packed = dict(parallel.each(pack, range(PARTS)))
        about = {"format": FORMAT, "name": name, "accelerator": lock.accelerator, "lock": lock.digest}
        installer = {source.name: files.file_hash(source) for source in _INSTALLER}
        contents = {"parts": packed, "installer": installer, "placeholders": placeholders}
        files.write(folder / _ABOUT, files.canonical(about | contents))
        for source in _INSTALLER:
            files.write(folder / source.name, source.read_bytes())
        size = sum(path.stat().st_size for path in folder.iterdir())
        # Packing takes minutes, in which the folder may have changed.
        check(output, overwrite)
        _move(folder, output)
    return size


def _rooted(entry: Entry) -> Entry:
    """Gives the entry as it stands in an archive whose root is the prefix."""
    link = entry.link.removeprefix(PREFIX) if entry.kind == "hardlink" else entry.link
    return replace(entry, path=entry.path.removeprefix(PREFIX), link=link)


def _earlier(output: Path) -> dict[str, str] | None:
    """Gives the hash of each file of the bundle in this folder, if there is one."""
    try:
        about = msgspec.json.decode(files.read_text(output / _ABOUT, files.MAX_JSON), type=_About)
    except (InputError, msgspec.DecodeError, RecursionError):
        return None
    if about.installer:
        return about.parts | about.installer
    # Earlier releases kept no hash of the installer, and had no portable.py.
    paths = [output / source.name for source in _INSTALLER if source.name != "portable.py"]
    return about.parts | {path.name: files.file_hash(path) for path in paths if path.is_file()}


def check(output: Path, overwrite: bool) -> None:
    """Fails unless `output` is new, empty, or an earlier bundle, whose folder may hold other files too."""
    hint = "Give --output a new or empty folder."
    try:
        if swap.is_empty(output):
            return
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"{output} can't hold a bundle: {error.strerror}.", hint) from None
    hashes = _earlier(output)
    if hashes is None and not overwrite:
        raise InputError(f"{output} exists.", f"{hint} --overwrite puts the bundle among its files.")
    for name in _NAMES:
        path = output / name
        is_ours = name == _ABOUT or (path.is_file() and files.file_hash(path) == (hashes or {}).get(name))
        if overwrite or not is_ours:
            user_files.claim(path, lambda _: False, overwrite)


def _move(bundle: Path, output: Path) -> None:
    """Moves the files in an order that lets `check` recognise them as ours after a kill at any moment."""
    if not output.exists():
        bundle.rename(output)
        return
    with user_files.uninterrupted():
        for name in _NAMES:
            if (output / name).is_file():
                shutil.copymode(output / name, bundle / name)
            if name != _ABOUT:
                (output / name).unlink(missing_ok=True)
        for name in _NAMES:
            (bundle / name).rename(output / name)
