"""A `uv.lock`, of which `uv export` says what is installed."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import tomli
import tomli_w
from uv import find_uv_bin

from tpuenv._internal.requirements import addresses
from tpuenv._internal.requirements.declared import public
from tpuenv._internal.requirements.locks import pylock
from tpuenv._internal.requirements.locks.locked import Locked, Selection
from tpuenv._internal.utils import process
from tpuenv.errors import InputError

TIMEOUT = 120
_EXPORT = (
    *("export", "--quiet", "--format=pylock.toml", "--no-default-groups", "--no-emit-project"),
    *("--frozen", "--offline", "--no-build", "--no-config", "--no-cache", "--no-python-downloads"),
)
Table = dict[str, Any]


def _is_root(row: Table) -> bool:
    return "." in (row["source"].get("editable"), row["source"].get("virtual"))


def _members(data: Table, package: str = "*") -> list[Table]:
    """Gives the rows of the workspace's members. With no such name, which may be new, it gives the root's."""
    rows, names = data.get("package", []), data.get("manifest", {}).get("members", ())
    root = [row for row in rows if _is_root(row)]
    members = [row for row in rows if row["name"] in names] or root
    return [row for row in members if package in ("*", row["name"])] or root or members


def offered(data: Table, package: str = "") -> tuple[set[str], set[str]]:
    """Names the extras and the groups that have packages in the lock."""
    members = _members(data, package)
    extras = {name for row in members for name in row.get("optional-dependencies", ())}
    groups = {name for row in members for name in row.get("dev-dependencies", ())}
    return extras, groups | set(data.get("manifest", {}).get("dependency-groups", ()))


def rows(path: Path, data: Table, selection: Selection) -> Iterator[Locked]:
    # The project may have gained an extra or a group since it was locked.
    extras, groups = offered(data, selection.package)
    group_option = "--group" if selection.dependencies else "--only-group"
    options = [f"--extra={name}" for name in selection.extras if name in extras]
    options += [f"{group_option}={name}" for name in selection.groups if name in groups]
    if not (options or selection.dependencies):
        return
    if selection.package == "*":
        options.append("--all-packages")
    elif selection.package in data.get("manifest", {}).get("members", ()):
        options.append(f"--package={selection.package}")
    try:
        exported = _export(tuple(_workspace(data)), tuple(options))
    except InputError as error:
        raise InputError(f"uv can't read {path}: {error.message}", error.hint) from None
    registries = {row["name"]: row["source"].get("registry", "") for row in data.get("package", ())}
    for found in map(pylock.row, tomli.loads(exported).get("packages", ())):
        # For a folder of wheels, uv exports no index.
        if not (found.place or addresses.is_remote(found.index)):
            found = replace(found, place=addresses.place({"path": registries[found.name]}), index="")
        yield found


def _workspace(data: Table) -> Iterator[tuple[str, str]]:
    """Gives the files that uv is shown. It wants a `pyproject.toml` for each member, for the name alone."""
    root: Table = {"tool": {"uv": {"workspace": {"members": ["members/*"]}}}}
    for number, row in enumerate(_members(data)):
        project = {"project": {"name": row["name"], "version": "0"}}
        if _is_root(row):
            root |= project
        else:
            yield f"members/{number}/pyproject.toml", tomli_w.dumps(project)
    yield "pyproject.toml", tomli_w.dumps(root)
    yield "uv.lock", _without_files(data)


def _without_files(data: Table) -> str:
    """Leaves out the indexes' files, since uv would download any that has no hash. We choose our own."""
    packages = [
        {
            key: value
            for key, value in row.items()
            if key not in ("wheels", "sdist") or "registry" not in row["source"]
        }
        for row in data.get("package", ())
    ]
    return tomli_w.dumps(data | {"package": packages})


@lru_cache(maxsize=8)
def _export(workspace: tuple[tuple[str, str], ...], options: tuple[str, ...]) -> str:
    """uv works in a folder of its own, so it neither reads nor writes a file of the user's."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    with tempfile.TemporaryDirectory(prefix="tpuenv-") as folder:
        for name, text in workspace:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text, "utf-8")
        command = [find_uv_bin(), *_EXPORT, *options]
        done = process.run(
            command, env=env | {"NO_COLOR": "1"}, cwd=Path(folder), timeout=TIMEOUT, check=False
        )
    if done.returncode:
        said = [line.strip() for line in public(process.tail(done.stderr)).replace(folder, ".").splitlines()]
        reason = " ".join(line.removeprefix("error: ") for line in said if "|" not in line[:8])
        raise InputError(reason[:300], "Correct that, or make the file again with `uv lock`.")
    return done.stdout.decode()
