"""A wheel of the user's project as an editable install, whose files stay in the project."""

import csv
import io
import json
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from tpuenv._internal.archive.entries import Entry, file, symlink
from tpuenv._internal.model.manifest import OwnPackage


def places(package: OwnPackage) -> dict[str, str]:
    """Gives the project's path of each top-level module and each package. A bare namespace has none."""
    found: dict[str, str] = {}
    for member, source in package.sources.items():
        *folders, name = member.split("/")
        if not folders:
            found[name.removesuffix(".py")] = source
            continue
        found[".".join(folders)] = posixpath.dirname(source) or "."
        for depth in range(1, len(folders)):
            found.setdefault(".".join(folders[:depth]), "")
    return found


def editable(
    package: OwnPackage, installed: Iterable[Entry], members: Iterable[str], site: str, project: Path
) -> Iterator[Entry]:
    """Leaves those files out of the `installed` wheel that Python is to take from the folder `project`."""
    made = [member for member in members if member not in package.sources and not member.endswith(".py")]
    # Code looks for its data beside itself, so a package with generated data is linked in file by file.
    linked = {member.partition("/")[0] for member in made}
    left = {member for member in package.sources if member.partition("/")[0] not in linked}
    for entry in installed:
        member = entry.path.removeprefix(f"{site}/")
        if member.endswith(".dist-info/RECORD") and member.count("/") == 1:
            more = list(_description(package, site, posixpath.dirname(entry.path), project))
            rows = [row for row in csv.reader(entry.read().decode().splitlines()) if row[0] not in left]
            rows = [[row[0], "", ""] if row[0] in package.sources else row for row in rows]
            rows += [[one.path.removeprefix(f"{site}/"), "", ""] for one in more]
            table = io.StringIO()
            csv.writer(table, lineterminator="\n").writerows(rows)
            yield from (*more, file(entry.path, table.getvalue()))
        elif member not in package.sources:
            yield entry
        elif member not in left:
            yield symlink(entry.path, str(project / package.sources[member]))


def _description(package: OwnPackage, site: str, info: str, project: Path) -> Iterator[Entry]:
    found = {name: path and str(project / path) for name, path in places(package).items()}
    stem = posixpath.basename(info).removesuffix(".dist-info")
    # A .pth file is read in the locale's encoding, so the line is ASCII.
    yield file(f"{site}/__editable__.{stem}.pth", f"import tpuenv_editable; tpuenv_editable.add({found!a})\n")
    origin = {"url": (project / package.folder).as_uri(), "dir_info": {"editable": True}}
    yield file(f"{info}/direct_url.json", json.dumps(origin))
    in_project = {member: str(project / source) for member, source in package.sources.items()}
    yield file(f"{info}/tpuenv-editable.json", json.dumps({"files": in_project}))
