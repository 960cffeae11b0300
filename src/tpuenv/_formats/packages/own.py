"""What an installer would write for a package of the user's project, beside its code."""

import csv
import io
import json
import posixpath
from collections.abc import Iterator, Sequence
from importlib.metadata import EntryPoint
from pathlib import Path

from tpuenv._formats.entries import Entry, file
from tpuenv._formats.packages import wheel
from tpuenv._ground.model.manifest import PREFIX, File, OwnPackage


def _stem(package: OwnPackage) -> str:
    return f"{package.name.replace('-', '_')}-{package.version}"


def copied(package: OwnPackage, site: str, code: Sequence[File]) -> Iterator[Entry]:
    """Describes a package whose files, among `code`, are copied into `site`."""
    tops = [f"{site}/{posixpath.basename(path)}/" for path in package.code]
    own = [pin.destination for pin in code if f"{pin.destination}/".startswith(tuple(tops))]
    return _described(package, site, [], own)


def editable(package: OwnPackage, site: str, project: Path) -> Iterator[Entry]:
    """Describes a package that Python imports from the folder `project`."""
    roots = list(dict.fromkeys(str((project / path).parent) for path in package.code))
    origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
    # A line of code holds any path, where a line with the path itself would be read in the locale's encoding.
    search = file(f"{site}/__editable__.{_stem(package)}.pth", f"import sys; sys.path.extend({roots!a})\n")
    return _described(
        package,
        site,
        [search, file(f"{site}/{_stem(package)}.dist-info/direct_url.json", json.dumps(origin))],
        [],
    )


def _described(package: OwnPackage, site: str, more: list[Entry], code: list[str]) -> Iterator[Entry]:
    info = f"{site}/{_stem(package)}.dist-info"
    modules = [posixpath.basename(path).removesuffix(".py") for path in package.code]
    sections = [
        f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in points.items())
        for group, points in package.entry_points.items()
    ]
    entries = [
        *more,
        file(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {package.name}\nVersion: {package.version}\n"
        ),
        file(f"{info}/INSTALLER", "tpuenv\n"),
        file(f"{info}/top_level.txt", "".join(f"{module}\n" for module in modules)),
        file(f"{info}/entry_points.txt", "\n".join(sections)),
    ]
    for name, value in package.entry_points.get("console_scripts", {}).items():
        launcher = wheel.launcher(EntryPoint(name, value, "console_scripts"), PREFIX)
        entries.append(file(f"{PREFIX}/bin/{name}", launcher, 0o755))
    paths = [*code, *(entry.path for entry in entries), f"{info}/RECORD"]
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(
        (posixpath.relpath(path, site), "", "") for path in paths
    )
    yield from entries
    yield file(f"{info}/RECORD", table.getvalue())
