"""Any of the files that `new` takes, with what tpuenv does by itself taken out."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tpuenv._internal.compat import releases
from tpuenv._internal.model.manifest import filename
from tpuenv._internal.requirements import kinds
from tpuenv._internal.requirements import listing as listings
from tpuenv._internal.requirements.declared import Dependencies, Line
from tpuenv.errors import InputError

_NEEDLESS = re.compile(
    r"https://(storage\.googleapis\.com/(jax-releases/libtpu_|libtpu-)|pypi\.(python\.)?org/simple)"
)
_VENDORS = ("https://download.pytorch.org/", "https://storage.googleapis.com/")


def read(
    paths: Sequence[Path], extras: Sequence[str], listing: Path | None, project_folder: Path = Path()
) -> Dependencies:
    declared = Dependencies(project_folder=project_folder)
    sources = kinds.Sources(declared, extras)
    for path in paths:
        sources.read(path)
    if extras and not sources.has_taken_extras:
        raise InputError("--extra is for a pyproject.toml, a setup.py or a lock file.", "Give that with -r.")
    if listing:
        _add_freeze(listing, declared)
    has_code = any(package.code for package in declared.packages)
    if paths and not (declared.lines or declared.constraints or declared.refusals or has_code):
        raise InputError(
            f"{paths[0]} names no package.", "Is it the right file? A pyproject.toml may need --extra."
        )
    _leave_out_needless_indexes(declared)
    own = {package.name for package in declared.packages}
    declared.lines = [_from_index(x, declared) for x in declared.lines if x.requirement.name not in own]
    return declared


def _add_freeze(path: Path, declared: Dependencies) -> None:
    """A project's own file has ranges and commands too, which a machine's list would lose."""
    if re.search(r"(?i)\.(ya?ml|toml|lock|py)$|dockerfile", path.name):
        kinds.Sources(declared, ()).read(path)
    else:
        listings.add(listings.read(str(path)), path, declared)


def _leave_out_needless_indexes(declared: Dependencies) -> None:
    if any(map(_NEEDLESS.match, declared.links)):
        declared.notes.append("The pages of libtpu builds are left out: each framework gets its own libtpu.")
    declared.links = [url for url in dict.fromkeys(declared.links) if not _NEEDLESS.match(url)]
    declared.indexes = [url for url in dict.fromkeys(declared.indexes) if not _NEEDLESS.match(url)]
    for name, url in list(declared.package_indexes.items()):
        if _NEEDLESS.match(url):
            del declared.package_indexes[name]
        elif name in releases.STACK and url.startswith(_VENDORS):
            del declared.package_indexes[name]
            declared.notes.append(f"{name} is taken from the main index, and with no CUDA where that can be.")


def _from_index(line: Line, declared: Dependencies) -> Line:
    """Takes a wheel of the TPU stack from the index, where the line names it on its maker's site."""
    wanted = line.requirement
    try:
        version = parse_wheel_filename(filename(wanted.url or ""))[1]
    except InvalidWheelFilename:
        return line
    if not ((wanted.url or "").startswith(_VENDORS) and releases.find(wanted.name, version)):
        return line
    declared.notes.append(f"{line.origin}: {wanted.name} {version.public} is taken from the index.")
    marker = f"; {wanted.marker}" if wanted.marker else ""
    return replace(line, requirement=Requirement(f"{wanted.name}=={version.public}{marker}"))
