"""The dependencies in a `pyproject.toml`: the standard tables, setuptools' files, Poetry's and uv's."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.errors import ExceptionGroup
from packaging.utils import canonicalize_name

from tpuenv._internal.model.target import parse_requirement
from tpuenv._internal.requirements import own_package, poetry, requirements_file
from tpuenv._internal.requirements.declared import Dependencies, Install, may_apply, shaped
from tpuenv._internal.utils import files
from tpuenv.errors import InputError

_NAME = re.compile(r"\s*([\w.-]+)\s*(?:\[([^\]]*)\])?")
_NOT_CARRIED = ("exclude-dependencies", "dependency-metadata")


def load(path: Path) -> dict[str, Any]:
    return files.read_toml(path, requirements_file.MAX_CHARACTERS)


def _by_name(table: dict[str, Any]) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in table.items()}


def _uv(data: dict[str, Any]) -> dict[str, Any]:
    return dict(data.get("tool", {}).get("uv", {}))


def workspace_root(folder: Path) -> Path | None:
    """Finds the uv workspace that the folder is the root or a member of."""
    for above in (folder, *(folder / os.path.relpath(x, folder) for x in folder.absolute().parents)):
        if not (above / "pyproject.toml").is_file():
            continue
        if "workspace" not in _uv(load(above / "pyproject.toml")):
            if above == folder:
                continue
            return None
        if above == folder or any(folder.samefile(member) for member in _members(above).values()):
            return above
    return None


def _members(root: Path) -> dict[str, Path]:
    patterns = _uv(load(root / "pyproject.toml")).get("workspace", {}).get("members", ())
    paths = [path for pattern in (".", *patterns) for path in root.glob(f"{pattern}/pyproject.toml")]
    return {canonicalize_name(load(path).get("project", {}).get("name", "")): path.parent for path in paths}


class _Project:
    def __init__(self, path: Path, declared: Dependencies) -> None:
        self._data = load(path)
        self._path, self._declared = path, declared
        self._project, self._tool = self._data.get("project", {}), self._data.get("tool", {})
        self._poetry = self._tool.get("poetry", {})
        self._of_poetry = _by_name(self._poetry.get("dependencies", {}))
        self._taken: set[str] = set()
        self._root = workspace_root(path.parent) or path.parent
        # A member of a workspace has the root's sources and indexes, unless it names its own.
        self._sources: dict[str, tuple[Any, Path]] = {}
        self._indexes = list(self._poetry.get("source", ()))
        for folder in dict.fromkeys([self._root, path.parent]):
            uv = _uv(self._data if folder == path.parent else load(folder / "pyproject.toml"))
            self._sources |= {name: (x, folder) for name, x in _by_name(uv.get("sources", {})).items()}
            self._indexes += uv.get("index", ())

    def dependencies(self, install: Install) -> None:
        declared, uv = self._declared, _uv(self._data)
        python = "||".join(poetry.alternatives(self._of_poetry.pop("python", "*")))
        declared.requires_python = declared.requires_python or str(
            self._project.get("requires-python", python)
        )
        if not install.dependencies:
            pass
        elif "dependencies" in self._project:
            self._add(self._project["dependencies"])
        else:
            required = {
                name: x for name, x in self._of_poetry.items() if not poetry.tables(x)[0].get("optional")
            }
            self._add_of_poetry(required)
        if install.dependencies:
            self._add_files(self._dynamic.get("dependencies", {}))
        for index in self._indexes:
            if "url" in index and not (index.get("explicit") or index.get("priority") == "explicit"):
                declared.indexes.append(declared.address(index["url"]))
        declared.indexes += map(declared.address, uv.get("extra-index-url", ()))
        declared.links += map(declared.address, uv.get("find-links", ()))
        self._add(uv.get("constraint-dependencies", ()), constraint=True)
        # uv heeds only the overrides of a workspace's root.
        if not declared.packages:
            of_root = uv if self._root == self._path.parent else _uv(load(self._root / "pyproject.toml"))
            declared.overrides += [
                str(parse_requirement(x)) for x in of_root.get("override-dependencies", ())
            ]
        declared.not_carried += [f"{self._path}: uv's {key}" for key in _NOT_CARRIED if uv.get(key)]
        if install.package:
            own_package.of_pyproject(self._path, self._data, declared)

    @property
    def _dynamic(self) -> dict[str, Any]:
        return dict(self._tool.get("setuptools", {}).get("dynamic", {}))

    def extra(self, name: str) -> None:
        """Adds an extra or a dependency group, once. Of two with one name, the extra is taken."""
        wanted = canonicalize_name(name)
        if wanted in self._taken:
            return
        self._taken.add(wanted)
        extras = _by_name(self._project.get("optional-dependencies", {}))
        in_files = _by_name(self._dynamic.get("optional-dependencies", {}))
        groups = _by_name(self._data.get("dependency-groups", {}))
        poetry_extras = _by_name(self._poetry.get("extras", {}))
        poetry_groups = _by_name(self._poetry.get("group", {}))
        if wanted in extras:
            self._add(extras[wanted])
        elif wanted in in_files:
            self._add_files(in_files[wanted])
        elif wanted in groups:
            # A group may include an extra as if it were a group.
            self._add(self._group(extras | groups, wanted))
        elif wanted in poetry_extras:
            names = map(canonicalize_name, poetry_extras[wanted])
            self._add_of_poetry({name: self._of_poetry.get(name, "*") for name in names})
        elif wanted in poetry_groups:
            self._add_of_poetry(poetry_groups[wanted].get("dependencies", {}))
        else:
            known = ", ".join(poetry_extras | poetry_groups | groups | in_files | extras)
            raise InputError(f"{self._path} has no extra {name!r}.", f"It has: {known or 'none'}.")

    def selected(self, install: Install) -> list[str]:
        """Names the extras and the groups that the install takes."""
        extras = [
            *self._project.get("optional-dependencies", {}),
            *self._dynamic.get("optional-dependencies", {}),
            *self._poetry.get("extras", {}),
        ]
        of_poetry = self._poetry.get("group", {})
        groups = [*self._data.get("dependency-groups", {}), *of_poetry]
        default: Any = []
        if install.tool == "uv":
            default = _uv(self._data).get("default-groups", ["dev"] if "dev" in groups else [])
        elif install.tool == "poetry":
            default = [name for name in groups if not of_poetry.get(name, {}).get("optional")]
        default = groups if default == "all" else default
        extras = extras if install.all_extras else list(install.extras)
        groups = groups if install.all_groups else [*install.groups, *default * install.default_groups]
        return [
            *(name for name in extras if name not in install.without_extras),
            *(name for name in groups if name not in install.without_groups),
        ]

    def mention_tpu_extra(self) -> None:
        names = map(canonicalize_name, self._project.get("optional-dependencies", {}))
        if not self._taken and (for_tpus := [name for name in names if "tpu" in name.split("-")]):
            self._declared.notes.append(f"{self._path} has an extra for TPUs: add --extra {for_tpus[0]}.")

    def _group(self, groups: dict[str, Any], name: str) -> Sequence[str]:
        try:
            return resolve_dependency_groups(groups, name)
        except ExceptionGroup as faults:
            reason = str(faults.exceptions[0]).splitlines()[0]
            raise InputError(
                f"{self._path}: the dependency group {name!r} can't be read: {reason}.", "Mend that group."
            ) from None

    def _add_files(self, table: dict[str, Any]) -> None:
        named = table.get("file", [])
        for name in [named] if isinstance(named, str) else named:
            requirements_file.Reader(self._declared).read(self._path.parent / name)

    def _add_of_poetry(self, entries: dict[str, Any]) -> None:
        for name, entry in entries.items():
            for table in poetry.tables(entry):
                if "source" in table:
                    self._bind(name, table["source"])
            self._add(list(poetry.requirements(name, entry)))

    def _bind(self, package: str, index_name: str) -> None:
        """Holds a package to the index that the project names for it."""
        urls = [index.get("url") for index in self._indexes if index.get("name") == index_name]
        if urls and urls[-1]:
            self._declared.package_indexes[canonicalize_name(package)] = self._declared.address(urls[-1])
        elif index_name.lower() != "pypi":
            raise InputError(
                f"{self._path} takes {package} from the index {index_name!r}, and gives no address for that.",
                "Add the index to that file.",
            )

    def _add(self, entries: Sequence[Any], constraint: bool = False) -> None:
        if isinstance(entries, str):
            raise TypeError("a list is text")
        for entry in entries:
            head = _NAME.match(entry)
            # An extra may bring others in by naming the project itself, like `mine[train]`.
            if head and canonicalize_name(head[1]) == canonicalize_name(self._project.get("name", "")):
                for extra in (head[2] or "").replace(",", " ").split():
                    self.extra(extra)
                continue
            try:
                lines = self._from_sources(entry, head) if head and not constraint else [entry]
                for line in lines:
                    requirements_file.add(
                        self._declared, str(self._path), line, self._path.parent, constraint=constraint
                    )
            except InputError as error:
                # Left out, the name could still come in from the index, as another package's dependency.
                if head and canonicalize_name(head[1]) in self._sources:
                    raise InputError(
                        f"{self._path}: {head[1]}: {error.message}", "Mend its source."
                    ) from None
                self._declared.refuse(str(self._path), entry, error.message)

    def _from_sources(self, entry: str, head: re.Match[str]) -> list[str]:
        """Writes a requirement once for each source that uv's table gives it."""
        name = canonicalize_name(head[1])
        listed, folder = self._sources.get(name, ([], self._root))
        marker = entry.partition(";")[2]
        lines = []
        for source in poetry.tables(listed):
            for_extra = source.get("extra") or source.get("group")
            if for_extra and canonicalize_name(for_extra) not in self._taken:
                continue
            if not may_apply(source.get("marker", "")):
                continue
            if "index" in source:
                self._bind(name, source["index"])
            else:
                line = f"{head[0]} @ {self._place(name, source, folder)}"
                lines.append(poetry.marked(line, marker, source.get("marker", "")))
        return lines or [entry]

    def _place(self, name: str, source: dict[str, Any], folder: Path) -> str:
        if source.get("workspace"):
            member = _members(self._root).get(name) if (self._root / "pyproject.toml").is_file() else None
            if member is None:
                raise InputError(f"{name} is said to be in the workspace, and no member has that name.")
            return f"./{os.path.relpath(member, self._path.parent)}"
        if "path" in source:
            return f"./{os.path.relpath(folder / source['path'], self._path.parent)}"
        return poetry.place(source)


def read(path: Path, install: Install, declared: Dependencies) -> list[str]:
    """Adds what the install takes, and names its extras and groups."""
    declared.opening(path)
    with shaped(path):
        project = _Project(path, declared)
        project.dependencies(install)
        names = project.selected(install)
        for name in names:
            project.extra(name)
        project.mention_tpu_extra()
    return names
