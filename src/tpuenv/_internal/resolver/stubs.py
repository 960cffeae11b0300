"""An index of wheels that hold only metadata. A resolver is shown them in place of files it must not touch.

Those are libtpu's, which the index may refuse, and sdists, whose code a resolver would run on this machine.
"""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tpuenv._internal.compat.releases import LIBTPU
from tpuenv._internal.index.wheels import Catalogue
from tpuenv._internal.utils import files


class Stub(NamedTuple):
    version: str
    is_yanked: bool
    fields: tuple[str, ...] = ()
    """Lines of its metadata, like `Requires-Dist: six`."""


Stubs = Mapping[str, Sequence[Stub]]
"""The releases of each package."""


def index(catalogue: Catalogue, of_sdists: Stubs | None = None) -> Path:
    """Gives the index's folder. libtpu is a C library that requires nothing, so its stubs have no fields."""
    libtpus = [Stub(str(version), found[0].is_yanked) for version, found in catalogue.wheels(LIBTPU).items()]
    packages = {**(of_sdists or {}), LIBTPU: libtpus}

    def fill(root: Path) -> None:
        for name, releases in packages.items():
            folder = root / name
            folder.mkdir()
            # uv goes on to the main index after an empty page, so each page has a wheel for Python 2.
            links = [_add_wheel(folder, Stub("0", is_yanked=False), "py2")]
            links += [_add_wheel(folder, stub, "py3") for stub in releases]
            (folder / "index.html").write_text("\n".join(["<!DOCTYPE html>", *links]))

    return catalogue.store.cache.tree(files.digest(files.canonical(["stubs", packages])), fill)


def _add_wheel(folder: Path, stub: Stub, python: str) -> str:
    """Writes the wheel, and gives the link to it."""
    release = f"{folder.name.replace('-', '_')}-{stub.version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {folder.name}", f"Version: {stub.version}", *stub.fields]
    with zipfile.ZipFile(folder / f"{release}-{python}-none-any.whl", "w") as wheel:
        wheel.writestr(f"{release}.dist-info/METADATA", "\n".join([*metadata, ""]))
        wheel.writestr(f"{release}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {python}-none-any\n")
        wheel.writestr(f"{release}.dist-info/RECORD", "")
    mark = ' data-yanked=""' if stub.is_yanked else ""
    return f'<a href="{release}-{python}-none-any.whl"{mark}></a>'
