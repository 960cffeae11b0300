"""The last wheel of each own package, kept beside the certificates, so that `list` need build nothing."""

import posixpath
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from tpuenv._internal.context import package_wheel
from tpuenv._internal.context.package_source import Survey
from tpuenv._internal.context.package_wheel import Built
from tpuenv._internal.model.manifest import Manifest, OwnPackage
from tpuenv._internal.utils import files, places

_SEEN_BY_BACKENDS = re.compile(
    r"__init__\.py|setup\.(py|cfg)|MANIFEST\.in|hatch\.toml|\w+_build\.py|(LICEN[CS]E|COPYING|NOTICE|AUTHORS).*"
)


class _Last(msgspec.Struct):
    built: Built
    present: list[str]
    """Every file that the project had then."""


def _path(lock: Manifest, package: OwnPackage) -> Path:
    key = files.digest(files.canonical([lock.digest, package.name, package.code]))
    return places.home() / "packages" / f"{key.removeprefix('sha256:')}.json"


def remember(lock: Manifest, built: Built, survey: Survey) -> None:
    # With a home that can't be written, there is no certificate to list either.
    with suppress(OSError):
        last = _Last(built, [*survey.given, *survey.large])
        files.write(_path(lock, built.package), files.canonical(last))


def recall(lock: Manifest, package: OwnPackage, survey: Survey) -> Built | None:
    """Gives the last build, unless a file that it read has changed or it would take in a new one."""
    try:
        last = msgspec.json.decode(_path(lock, package).read_bytes(), type=_Last)
    except (OSError, msgspec.DecodeError):
        return None
    now = package_wheel.states(survey.copy(package, large=last.built.read))
    if any(now.get(path) != state for path, state in last.built.read.items()):
        return None
    # Such a folder is the package's, or is one like `src/`. New files at the project's top are seldom code.
    folders = {Path(path).parent for path in last.built.read} - {Path(), Path(package.folder)}
    folders |= {folder.parent for folder in folders} - {Path(), Path(package.folder)}
    for path in {*survey.given, *survey.large} - set(last.present):
        if _SEEN_BY_BACKENDS.fullmatch(posixpath.basename(path)) or not folders.isdisjoint(
            Path(path).parents
        ):
            return None
    return last.built
