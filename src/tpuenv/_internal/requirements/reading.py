"""Any of the files that `new` takes, with what tpuenv does by itself taken out."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tpuenv._internal.compat import releases
from tpuenv._internal.model.manifest import filename
from tpuenv._internal.requirements import addresses, conditions, kinds
from tpuenv._internal.requirements import listing as listings
from tpuenv._internal.requirements.addresses import NEEDLESS, VENDORS
from tpuenv._internal.requirements.declared import Dependencies, Line
from tpuenv.errors import InputError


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
    declared.lines = [
        _from_index(x, declared) for line in declared.lines for x in _unless_own(line, declared)
    ]
    _keep_from_pypi(declared)
    held = {line.requirement.name for line in declared.constraints}
    for line in (one for one in declared.lines if one.other_ranges and one.requirement.name not in held):
        declared.notes.append(f"{line.origin}: of several ranges, the newest is taken: {line.requirement}.")
    return declared


def _unless_own(line: Line, declared: Dependencies) -> list[Line]:
    """Keeps a line only for the Pythons on which no folder of the project is that package."""
    own = declared.package_pythons.get(line.requirement.name)
    return conditions.limited(line, conditions.EVERY - own) if own else [line]


def _keep_from_pypi(declared: Dependencies) -> None:
    """Settles `no_fallback`. A package that is tied to a source in another way needn't be in it."""
    named = [line for line in declared.lines if not line.requirement.url]
    private = [line for line in named if line.sole_index and not addresses.is_public(line.sole_index)]
    declared.no_fallback |= {line.requirement.name for line in private}
    if private and len(private) == len(named):
        declared.no_fallback.add("*")
    tied = {line.requirement.name for line in declared.lines if line.requirement.url}
    tied |= {one.package for one in declared.bindings} | declared.package_pythons.keys()
    declared.no_fallback -= tied
    declared.unasked -= tied


def _add_freeze(path: Path, declared: Dependencies) -> None:
    """A project's own file has ranges and commands too, which a machine's list would lose."""
    if re.search(r"(?i)\.(ya?ml|toml|lock|py)$|dockerfile", path.name):
        kinds.Sources(declared, ()).read(path)
    else:
        listings.add(listings.read(str(path)), path, declared)


def _leave_out_needless_indexes(declared: Dependencies) -> None:
    if any(map(NEEDLESS.match, declared.links)):
        declared.notes.append("The pages of libtpu builds are left out: each framework gets its own libtpu.")
    declared.links = [url for url in dict.fromkeys(declared.links) if not NEEDLESS.match(url)]
    declared.indexes = [url for url in dict.fromkeys(declared.indexes) if not NEEDLESS.match(url)]
    for one in list(declared.bindings):
        if NEEDLESS.match(one.address):
            declared.bindings.remove(one)
        elif one.package in releases.STACK and one.address.startswith(VENDORS):
            declared.bindings.remove(one)
            declared.notes.append(
                f"{one.package} is taken from the main index, and with no CUDA where that can be."
            )


def _from_index(line: Line, declared: Dependencies) -> Line:
    """Takes a wheel of the TPU stack from the index, where the line names it on its maker's site."""
    wanted = line.requirement
    try:
        version = parse_wheel_filename(filename(wanted.url or ""))[1]
    except InvalidWheelFilename:
        return line
    if not ((wanted.url or "").startswith(VENDORS) and releases.find(wanted.name, version)):
        return line
    declared.notes.append(f"{line.origin}: {wanted.name} {version.public} is taken from the index.")
    marker = f"; {wanted.marker}" if wanted.marker else ""
    return replace(line, requirement=Requirement(f"{wanted.name}=={version.public}{marker}"))
