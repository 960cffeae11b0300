"""Resolving without libtpu's files. The resolver is shown an empty wheel for each release that we know of.

libtpu is one C library and requires nothing, so its version is all that a resolver has to learn.
"""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from tpuenv._ground.compat.releases import LIBTPU
from tpuenv._ground.util import files
from tpuenv._stages.lock.resolution import Resolution, Resolver
from tpuenv._stages.lock.wheels import Catalogue
from tpuenv._stages.lock.wording import Unsolvable


def index(catalogue: Catalogue) -> Path:
    """Gives the folder of an index that has only libtpu."""
    is_yanked = {str(version): found[0].is_yanked for version, found in catalogue.wheels(LIBTPU).items()}

    def fill(root: Path) -> None:
        folder = root / LIBTPU
        folder.mkdir()
        # uv goes on to the main index after an empty page, so this one always has a wheel that suits nobody.
        links = [f'<a href="{_write_wheel(folder, "0", "py2")}"></a>']
        for version, yanked in is_yanked.items():
            mark = ' data-yanked=""' if yanked else ""
            links.append(f'<a href="{_write_wheel(folder, version, "py3")}"{mark}></a>')
        (folder / "index.html").write_text("\n".join(["<!DOCTYPE html>", *links]))

    return catalogue.store.cache.tree(files.digest(files.canonical([LIBTPU, is_yanked])), fill)


def _write_wheel(folder: Path, version: str, python: str) -> str:
    name, info = f"{LIBTPU}-{version}-{python}-none-any.whl", f"{LIBTPU}-{version}.dist-info"
    with zipfile.ZipFile(folder / name, "w") as wheel:
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {LIBTPU}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nTag: {python}-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name


def asking_if_needed(resolver: Resolver, catalogue: Catalogue) -> Resolver:
    """Gives a resolver that asks the index for libtpu only when an earlier pin can't simply stay."""
    libtpu = catalogue.origins.libtpu

    def resolve(
        requirements: Sequence[str], constraints: Sequence[str], prefer: Mapping[str, Version]
    ) -> Resolution:
        if not libtpu.is_asked:
            try:
                found = resolver(requirements, constraints, prefer)
                version = found.versions.get(LIBTPU)
                stays = version == prefer.get(LIBTPU) and version in catalogue.pinnable(LIBTPU)
                if version is None or stays:
                    return found
            except Unsolvable as error:
                if LIBTPU not in error.packages:
                    raise
            libtpu.ask_index()
        if libtpu.is_refused and (pinned := catalogue.pinnable(LIBTPU)):
            # A release with a hash is worth more than a later one that would have none.
            prefer = {LIBTPU: max(pinned), **prefer}
        return resolver(requirements, constraints, prefer)

    return resolve
