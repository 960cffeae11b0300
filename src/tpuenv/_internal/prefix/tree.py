"""Installing an environment in a folder. Its files are copies, so an edit there reaches nothing else."""

import os
import platform
import re
import shlex
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tpuenv._internal.archive import folder
from tpuenv._internal.cache import disk_space
from tpuenv._internal.cache.code_hash import code_hash
from tpuenv._internal.conda.interpreter import require_linux
from tpuenv._internal.layers import contents
from tpuenv._internal.model import manifest
from tpuenv._internal.model.manifest import PREFIX, Manifest, Pin, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import packages, parts, place, record, swap, unrecorded
from tpuenv._internal.prefix.packages import Placeholders
from tpuenv._internal.utils import files, parallel, ui
from tpuenv.errors import FaultError, InputError

_BATCH = 256
_LIKELY_GROWTH = 3
"""Packages unpack to between two and four times their size, and a lock has only the packed size."""


@contextmanager
def _refusals() -> Iterator[None]:
    """Turns the errors of `place`, which can't import ours, into ours."""
    try:
        yield
    except place.Refused as error:
        raise InputError(*error.args) from None


def located(given: Path) -> Path:
    """Follows the links in a prefix's path. Unlike `Path.resolve`, it leaves a loop to be refused later."""
    return Path(os.path.realpath(given))


def command_to_install(name: str, prefix: Path) -> str:
    """Gives the command that installs an existing prefix again, with a kernel if it has one."""
    flags = [] if (prefix / place.KERNEL).parent.exists() else ["--no-kernel"]
    return shlex.join(["tpuenv", "install", name, "--prefix", str(prefix), *flags])


def installed(prefix: Path) -> Manifest:
    """Reads the lock of an installed environment."""
    if os.path.exists(prefix / swap.UNFINISHED):
        raise FaultError(f"An install into {prefix} didn't finish.", "Run that `tpuenv install` again.")
    try:
        if not os.path.exists(prefix / place.LOCK):
            raise InputError(f"{prefix} is not an environment of tpuenv's.", "`tpuenv install` makes one.")
        return manifest.read(prefix / place.LOCK)
    except InputError:
        recorded = record.read(prefix)
        path = prefix / place.LOCK
        if recorded and not (path.exists() and record.describe(str(path)) == recorded.files.get(place.LOCK)):
            hint = f"Run `{command_to_install(recorded.name, prefix)}`."
            raise FaultError(f"{path} is missing or damaged.", hint) from None
        raise


def _require_glibc(lock: Manifest) -> None:
    _, version = platform.libc_ver()
    own = int(version.split(".")[1]) if version else 0
    for pin in lock.wheels:
        needs = [int(minor) for minor in re.findall(r"manylinux_2_(\d+)", pin.filename)]
        if needs and min(needs) > own:
            raise InputError(
                f"{pin.name} {pin.version} needs glibc 2.{min(needs)}, and this machine has 2.{own}.",
                "Use the target's image, or an older target.",
            )


def install(
    lock: Manifest,
    name: str,
    prefix: Path,
    store: Store,
    fetch: Callable[[Sequence[Pin]], None],
    kernel: bool = False,
    exact: bool = False,
) -> None:
    """Makes or updates the environment in `prefix`, and keeps the user's files there.

    `fetch` must bring the pins that it is given into the store. `exact` sets added packages aside.
    """
    require_linux("Installing an environment")
    _require_glibc(lock)
    with _refusals():
        place.check(prefix)
    wanted = parts.pins(lock, kernel)
    # The user's own files are fetched now, so that a full disk later on can only be the prefix's.
    store.fetch_all(pin for pin in lock.files if pin.destination.startswith(f"{PREFIX}/"))
    own = contents.summary(parts.own_entries(lock, kernel, store, {}))
    # Environments with equal inputs have equal files.
    inputs = files.digest(files.canonical([code_hash(__name__), [pin.content for pin in wanted], own]))
    if _is_installed(prefix, inputs, exact):
        return

    def fetch_if_they_fit(pins: Sequence[Pin]) -> None:
        _require_space_to_unpack(pins, prefix, store)
        fetch(pins)
        # Only the downloaded wheels tell how large they are unpacked.
        _require_space_to_unpack(pins, prefix, store)

    unpacked = packages.unpacked(wanted, store, fetch_if_they_fit)
    sources: dict[str, str] = {}
    known: dict[str, str] = {}
    placeholders: Placeholders = {}
    for package in unpacked:
        sources |= dict.fromkeys(package.files, str(package.root))
        known |= package.files
        placeholders |= package.placeholders

    own_entries = parts.own_entries(lock, kernel, store, placeholders)
    own_paths = {entry.path.removeprefix(f"{PREFIX}/") for entry in own_entries}
    copied = {path: known[path] for path in known.keys() - placeholders.keys() - own_paths}
    recorded = record.read(prefix)
    same = {path for path, described in copied.items() if recorded and recorded.files.get(path) == described}
    update = swap.Update({path: f"{sources[path]}/{path}" for path in same}, exact)
    changed = {path: source for path, source in sources.items() if path not in same}
    if _copies_take_space(prefix, store):
        size = sum(record.size(known[path]) for path in changed)
        disk_space.require(store.cache, "The prefix", size, folder=prefix)
    with _refusals(), place.staged(prefix, _unrecorded_listings(prefix, store), ui.warn, update) as root:
        _copy(changed, root, prefix, placeholders)
        folder.write(parts.own_entries(lock, kernel, store, placeholders), root, PREFIX)
        place.relocate(root, prefix, {path: placeholders[path] for path in own_paths & placeholders.keys()})
        record.write(root, name, prefix, copied, inputs, also=same)


def _is_installed(prefix: Path, inputs: str, exact: bool) -> bool:
    """Says whether the prefix holds this very environment, unchanged. If so, it is tidied up."""
    recorded = record.read(prefix)
    if not (recorded and recorded.inputs == inputs and recorded.prefix == str(prefix)):
        return False
    with swap.workspace(prefix):
        # Another install may have run while we waited for the workspace.
        if record.read(prefix) != recorded or (prefix / swap.UNFINISHED).exists():
            return False
        found = record.survey(prefix, [recorded.files])
        found.drop_bytecode(prefix)
    swap.clear_old_work(prefix, ui.warn)
    unwanted = set(found.added) - (set() if exact else swap.added_packages(found, recorded))
    return not (found.edited or found.missing or unwanted)


def _copy(sources: dict[str, str], root: Path, prefix: Path, placeholders: Placeholders) -> None:
    """Copies each path from the folder that `sources` gives for it. A folder wins over a file of its name."""
    folders = record.folders(sources)
    for name in sorted(folders):
        os.mkdir(f"{root}/{name}")
    names = [name for name in sources if name not in folders]

    def batch(start: int) -> None:
        for name in names[start : start + _BATCH]:
            parallel.checkpoint()
            source, target = f"{sources[name]}/{name}", f"{root}/{name}"
            if name in placeholders:
                Path(target).write_bytes(
                    place.relocated(Path(source).read_bytes(), prefix, *placeholders[name])
                )
                shutil.copymode(source, target)
            else:
                folder.copy(source, target)

    parallel.each(batch, range(0, len(names), _BATCH))


def _unrecorded_listings(prefix: Path, store: Store) -> list[dict[str, str]]:
    """Lists what we can of an old environment that has no record, so that it isn't taken for the user's."""
    if record.read(prefix):
        return []
    try:
        lock = installed(prefix)
    except (InputError, FaultError):
        return []
    return [unrecorded.own_listing(prefix, lock), unrecorded.package_listing(prefix, lock, store) or {}]


def _require_space_to_unpack(pins: Sequence[Pin], prefix: Path, store: Store) -> None:
    """Checks for disk space to download and unpack these packages. It knows more once they are downloaded."""
    least = likely = 0
    for pin in pins:
        listed = _listed_size(pin, store)
        least += listed or disk_space.least_size(pin)
        likely += listed or pin.size * _LIKELY_GROWTH
    copies = 1
    # An earlier prefix may hold these very files, so its share is checked only before the copying.
    if not record.read(prefix) and _copies_take_space(prefix, store):
        if disk_space.is_on_caches_disk(prefix, store.cache):
            copies = 2
        else:
            disk_space.require(store.cache, "The prefix", least, folder=prefix)
    downloads = store.download_size(pins)
    disk_space.require(store.cache, "Installing", downloads + least * copies, downloads + likely * copies)


def _listed_size(pin: Pin, store: Store) -> int:
    """Gives what a cached wheel says that it unpacks to, and 0 for anything else."""
    if isinstance(pin, Wheel) and not pin.member:
        # A damaged wheel is reported by the code that fetches or unpacks it.
        with (
            suppress(OSError, ValueError, NotImplementedError, *contents.DAMAGE),
            zipfile.ZipFile(store.cache.path("files", pin.sha256)) as archive,
        ):
            return sum(member.file_size for member in archive.infolist())
    return 0


def _copies_take_space(prefix: Path, store: Store) -> bool:
    return not folder.can_clone(disk_space.existing(store.cache.root), disk_space.existing(prefix))
