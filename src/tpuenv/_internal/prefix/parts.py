"""What an environment is made of, whatever its prefix: the packages, and then tpuenv's own files."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from tpuenv._internal.archive.entries import Entry, file, symlink
from tpuenv._internal.conda.interpreter import require_linux
from tpuenv._internal.layers import contents, extras
from tpuenv._internal.model.manifest import PREFIX, Manifest, Pin, Wheel, site_packages
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import packages, place
from tpuenv._internal.prefix.packages import KERNEL_SITE, Placeholders
from tpuenv._internal.utils import files, places
from tpuenv._internal.wheel.editable import editable

MAGIC = "share/tpuenv/magic.py"
_FOR_CELLS = ("share/tpuenv/cells.py", "share/tpuenv/passing.py")
_INSIDE = Path(__file__).parent / "inside"


def kernel_pins(python: str) -> tuple[Wheel, ...]:
    """Gives ipykernel and what it needs. They get a folder of their own, which only the kernel sees."""
    known = msgspec.json.decode((places.DATA / "kernel.json").read_bytes(), type=dict[str, tuple[Wheel, ...]])
    return tuple(msgspec.structs.replace(pin, destination=KERNEL_SITE) for pin in known.get(python, ()))


def pins(lock: Manifest, kernel: bool) -> list[Pin]:
    """Lists the packages in the order of an image's layers. Of two files with one path, the later stays."""
    if lock.packages:
        require_linux("Building the project's own package")
    copied = [package.wheel for package in lock.packages if package.wheel and not package.is_editable]
    return [*lock.conda, *lock.wheels, *copied, *(kernel_pins(lock.python) if kernel else ())]


def own_entries(lock: Manifest, kernel: bool, store: Store, placeholders: Placeholders) -> Iterator[Entry]:
    """Gives the files that come from no package, under PREFIX, and adds to `placeholders` as it goes."""
    site = site_packages(lock.python)
    libraries = [path.rpartition("/")[2] for path in extras.first_libraries(lock)]
    settings = {"env": lock.env, "libraries": [x for x in libraries if not x.startswith("libpython")]}
    inside = {f"{site}/tpuenv_startup.py": "startup.py"}
    if any(package.is_editable for package in lock.packages):
        inside[f"{site}/tpuenv_editable.py"] = "editable.py"
    if kernel and kernel_pins(lock.python):
        inside |= {f"{PREFIX}/{path}": Path(path).name for path in (place.KERNEL, MAGIC, *_FOR_CELLS)}
    for marked in ("pyvenv.cfg", f"bin/{extras.SMOKE}", f"{extras.SHARE}/image.json"):
        placeholders[marked] = PREFIX, "text"
    yield from extras.entries(lock)
    yield from extras.libtpu_mark(lock.wheels)
    yield from contents.file_entries(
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
            installed = packages.entries(package.wheel, store, placeholders)
            yield from editable(package, installed, members, site, root)
