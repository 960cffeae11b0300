"""An image that takes the project's own packages from their folder, as an editable install does.

A package is built once, for its metadata, its scripts and whatever its build generates. It is built again
only after a change that its folder can't show by itself.
"""

import os
import re
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from tpuenv._internal.archive.entries import Entry, file
from tpuenv._internal.build.stage import build
from tpuenv._internal.cache.code_hash import code_hash
from tpuenv._internal.context.project_files import SEEN_BY_BACKENDS
from tpuenv._internal.layers import contents, making
from tpuenv._internal.layers.plan import Step
from tpuenv._internal.model.manifest import CODE_LAYER, Manifest, OwnPackage, site_packages
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import Image
from tpuenv._internal.run.notices import Notices
from tpuenv._internal.utils import files, watching
from tpuenv._internal.wheel import editable

if TYPE_CHECKING:
    from tpuenv._internal.context.package_wheel import Built

_FINDER = Path(__file__).parents[1] / "prefix/inside/editable.py"
_VERSION_LINE = re.compile(rb"^_*version\w* *[:=].*", re.IGNORECASE | re.MULTILINE)
_UNWANTED = re.compile(r"\..*|.*~|__pycache__|.*\.egg-info")
_HASHED_UP_TO = 1 << 20


class _Build(msgspec.Struct, frozen=True):
    """A package's wheel, and the parts of the project that it depends on although the package is live."""

    package: OwnPackage
    compiled: str
    """A module that the build compiles, if there is one. Python would never look at its source."""
    generates: bool
    inputs: list[str]
    """The files that the build read, and that Python doesn't take from the folder."""
    versioned: list[str]
    """The modules that state a version, which a backend may have copied into the metadata."""
    state: str = ""


class _LiveImage(Image):
    @property
    def tag(self) -> str:
        """The plain tag stays with the image that `build` and `certify` make."""
        return f"tpuenv-live:{self.name}"


def added(lock: Manifest, target: Target, root: Path, store: Store, notices: Notices) -> Manifest | None:
    """Adds the followed target's own packages to a lock, as live ones, or gives None if one can't be."""
    packages = []
    for package in (one for one in target.packages if one.code):
        found = _last_build(package, lock, root, store) or _build(package, lock, target, root, store)
        if found.compiled:
            notices.say(
                f"{package.name} runs from its built wheel, and each edit needs a build, "
                f"since the build compiles {found.compiled}."
            )
            return None
        packages.append(replace(found.package, is_editable=True))
    return replace(lock, packages=tuple(packages)) if packages else None


def _key(package: OwnPackage, lock: Manifest, root: Path) -> str:
    tools = [pin.sha256 for one in lock.build_tools if one.package == package.name for pin in one.wheels]
    system = [pin.sha256 for pin in (*lock.debs, *lock.conda)]
    parts = [_code(), os.path.realpath(root), package.name, package.code, tools, system]
    return files.digest(ascii(parts).encode())


def _code() -> str:
    return code_hash(__name__, besides=("engines.choice", "model.project", "model.target"))


def _last_build(package: OwnPackage, lock: Manifest, root: Path, store: Store) -> _Build | None:
    last = store.cache.read_record("projects", _key(package, lock, root), _Build)
    if last and last.package.wheel and store.has(last.package.wheel) and last.state == _state(last, root):
        return last
    return None


def _build(package: OwnPackage, lock: Manifest, target: Target, root: Path, store: Store) -> _Build:
    # The builders take long to import, and most runs build nothing.
    from tpuenv._internal.context.package_source import Survey
    from tpuenv._internal.context.package_wheel import Builder
    from tpuenv._internal.lock import build_tools

    started, survey = time.time_ns(), Survey(target, root)
    tools = next((one for one in lock.build_tools if one.package == package.name), None)
    tools = tools or build_tools.for_older_lock(package, survey, lock, store)
    found = _described(Builder(package, tools, survey, lock, store).built(rebuild=False), root)
    found = replace(found, state=_state(found, root))
    # The build may have missed an edit that was made while it ran.
    paths = [root / path for path in (*found.inputs, *found.versioned)]
    if all(path.exists() and path.stat().st_ctime_ns < started for path in paths):
        store.cache.write_record("projects", _key(package, lock, root), found)
    return found


def _described(built: "Built", root: Path) -> _Build:
    sources = built.package.sources
    made = [
        one for one in built.members if one not in sources and not re.match(r"[^/]+\.dist-info/|.*/$", one)
    ]
    modules = {path for path in sources.values() if path.endswith(".py")}
    shadowed = (re.sub(r"(\.[^./]+)?\.so$", ".py", member) for member in made if member.endswith(".so"))
    # What a build generates may come from any file of the package, such as C code or a .proto.
    live = modules if made else set(sources.values())
    return _Build(
        package=built.package,
        compiled=next((sources[member] for member in shadowed if member in sources), ""),
        generates=bool(made),
        inputs=[path for path in built.read if path not in live and os.path.isfile(root / path)],
        versioned=sorted(path for path in modules if _versions(root / path)),
    )


def _versions(path: Path) -> list[bytes]:
    return _VERSION_LINE.findall(path.read_bytes()) if os.path.isfile(path) else []


def _state(last: _Build, root: Path) -> str:
    """Gives a text that changes when the package has to be built again."""
    package, top = last.package, PurePosixPath(last.package.folder)
    places = {PurePosixPath(path) for path in editable.places(package).values() if path}
    beside = {path.parent for path in (*places, *map(PurePosixPath, last.inputs))}
    # A new file in a live package is found with no build, unless the build may make something of it.
    listed = (beside | places if last.generates else beside - places) - {top}
    names = {folder: _names(root / folder) for folder in listed - {PurePosixPath()}}
    names[top] = [name for name in _names(root / top) if _may_be_for_backend(root / top / name)]
    state = [
        sorted(names.items()),
        [_content(root / path) for path in last.inputs],
        [_versions(root / path) for path in last.versioned],
        [os.path.isfile(root / path) for path in package.sources.values()],
    ]
    return files.digest(ascii(state).encode())


def _names(folder: Path) -> list[str]:
    found = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(name for name in found if not _UNWANTED.fullmatch(name))


def _may_be_for_backend(path: Path) -> bool:
    """Tells settings and packages from the scripts and results that also lie at a project's top."""
    return bool(SEEN_BY_BACKENDS.fullmatch(path.name)) or os.path.isfile(path / "__init__.py")


def _content(path: Path) -> str:
    if path.is_file() and path.stat().st_size <= _HASHED_UP_TO:
        return files.file_hash(path)
    return watching.state("content", str(path))


def image(lock: Manifest, folder: str, store: Store, no_tpu: bool, notices: Notices, unpack: bool) -> Image:
    """Builds the image for a job that sees the project as `folder`. Only its top layer is its own."""
    without_code = replace(lock, packages=tuple(replace(one, wheel=None) for one in lock.packages))
    base = build(without_code, store, no_tpu=no_tpu, unpack=unpack, warn=notices.warn)
    site, finder = site_packages(lock.python), _FINDER.read_text("utf-8")

    def entries() -> Iterator[Entry]:
        yield file(f"{site}/tpuenv_editable.py", finder)
        for package in lock.packages:
            assert package.wheel
            with zipfile.ZipFile(store.fetch(package.wheel)) as archive:
                members = archive.namelist()
            installed = contents.package_entries(package.wheel, store)
            yield from editable.editable(package, installed, members, site, Path(folder))

    inputs = [_code(), finder, folder, lock.packages]
    step = Step(CODE_LAYER, lock.own_wheels, lock.own_wheels, entries, inputs, compression=lock.compression)
    top = making.layers([step], store, unpack=unpack)
    return _LiveImage(lock, (*base.layers, *top), store.cache, base.no_tpu)
