"""An environment as parts that know no prefix: one for each package, and our own files last."""

import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from tpuenv._internal.archive.entries import Entry, file, symlink
from tpuenv._internal.conda import unpack as conda_unpack
from tpuenv._internal.conda.interpreter import require_linux
from tpuenv._internal.layers import extras, plan
from tpuenv._internal.model.manifest import PREFIX, Conda, Manifest, Pin, Wheel, site_packages
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import place
from tpuenv._internal.utils import files, places
from tpuenv._internal.wheel import editable as own_packages

Placeholders = dict[str, tuple[str, str]]
MAGIC = "share/tpuenv/magic.py"
_FOR_CELLS = ("share/tpuenv/cells.py", "share/tpuenv/passing.py")
_KERNEL_SITE = f"{PREFIX}/{Path(place.KERNEL).parent}/lib/python/site-packages"
_INSIDE = Path(__file__).parent / "inside"


@dataclass(frozen=True)
class Part:
    pin: Pin | None
    entries: Callable[[Placeholders], Iterator[Entry]]
    """Gives the part's files, under PREFIX. Those that spell their prefix out are noted in the argument."""

    @property
    def size(self) -> int:
        return self.pin.size if self.pin else 0


def kernel_pins(python: str) -> tuple[Wheel, ...]:
    """Gives ipykernel and what it needs. They get a folder of their own, which only the kernel sees."""
    known = msgspec.json.decode((places.DATA / "kernel.json").read_bytes(), type=dict[str, tuple[Wheel, ...]])
    return tuple(msgspec.structs.replace(pin, destination=_KERNEL_SITE) for pin in known.get(python, ()))


def _name(entry: Entry) -> str:
    return entry.path.removeprefix(f"{PREFIX}/")


def _package(pin: Pin, store: Store, placeholders: Placeholders) -> Iterator[Entry]:
    marked = conda_unpack.placeholders(store.fetch(pin), pin) if isinstance(pin, Conda) else {}
    for entry in plan.package_entries(pin, store, relocating=False):
        if pin.destination == _KERNEL_SITE and not entry.path.startswith(_KERNEL_SITE):
            continue
        if entry.kind == "file" and _name(entry) in marked:
            placeholders[_name(entry)] = marked[_name(entry)]
        elif isinstance(pin, Wheel) and entry.path.startswith(f"{PREFIX}/bin/"):
            data = entry.read()
            entry = file(entry.path, data, entry.mode)
            if data.startswith(f"#!{PREFIX}/".encode()):
                placeholders[_name(entry)] = PREFIX, "text"
        yield entry


def _own(lock: Manifest, kernel: bool, store: Store, placeholders: Placeholders) -> Iterator[Entry]:
    site = site_packages(lock.python)
    libraries = [path.rpartition("/")[2] for path in extras.first_libraries(lock)]
    settings = {"env": lock.env, "libraries": [x for x in libraries if not x.startswith("libpython")]}
    inside = {f"{site}/tpuenv_startup.py": "startup.py"}
    if any(package.is_editable for package in lock.packages):
        inside[f"{site}/tpuenv_editable.py"] = "editable.py"
    if kernel:
        inside |= {f"{PREFIX}/{path}": Path(path).name for path in (place.KERNEL, MAGIC, *_FOR_CELLS)}
    for marked in ("pyvenv.cfg", f"bin/{extras.SMOKE}", f"{extras.SHARE}/image.json"):
        placeholders[marked] = PREFIX, "text"
    yield from extras.entries(lock)
    yield from extras.libtpu_mark(lock.wheels)
    yield from plan.file_entries(
        [pin for pin in lock.files if pin.destination.startswith(f"{PREFIX}/")], store
    )
    yield from _editable(lock, store, placeholders)
    yield from (file(path, (_INSIDE / source).read_text("utf-8")) for path, source in inside.items())
    yield file(f"{site}/tpuenv_startup.pth", f"import tpuenv_startup; tpuenv_startup.run(**{settings!a})\n")
    # With this, Python passes over the user's site-packages, where a notebook's pip installs.
    yield file(f"{PREFIX}/pyvenv.cfg", f"home = {PREFIX}/bin\ninclude-system-site-packages = false\n")
    yield file(f"{PREFIX}/{place.LOCK}", files.pretty(lock))
    if "torch-xla" in lock.versions:
        # torch_xla's extension looks for libraries in this one folder.
        for library in libraries:
            yield symlink(f"{site}/torch_xla/lib/{library}", f"../../../../{library}")


def _editable(lock: Manifest, store: Store, placeholders: Placeholders) -> Iterator[Entry]:
    site, root = site_packages(lock.python), store.project_folder.resolve()
    for package in lock.packages:
        if package.is_editable and package.wheel:
            with zipfile.ZipFile(store.fetch(package.wheel)) as archive:
                members = archive.namelist()
            installed = _package(package.wheel, store, placeholders)
            yield from own_packages.editable(package, installed, members, site, root)


def of(lock: Manifest, store: Store, kernel: bool = False) -> list[Part]:
    """Lists the parts in the order of an image's layers. Of two files with one path, the later stays."""
    added = kernel_pins(lock.python) if kernel else ()
    if lock.packages:
        require_linux("Building the project's own package")
    copied = [package.wheel for package in lock.packages if package.wheel and not package.is_editable]
    pins: list[Pin] = [*lock.conda, *lock.wheels, *copied, *added]
    own = Part(None, partial(_own, lock, bool(added), store))
    return [*(Part(pin, partial(_package, pin, store)) for pin in pins), own]


def rooted(entry: Entry) -> Entry:
    """Gives the entry as it stands in an archive whose root is the prefix."""
    link = entry.link.removeprefix(PREFIX) if entry.kind == "hardlink" else entry.link
    return replace(entry, path=entry.path.removeprefix(PREFIX), link=link)
