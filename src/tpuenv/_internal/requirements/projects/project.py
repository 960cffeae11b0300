"""What one install takes from one package: its chosen lists, each line with the source that it is given."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from packaging.utils import canonicalize_name

from tpuenv._internal.model.target import parse_requirement, with_extras
from tpuenv._internal.requirements import addresses, conditions, own_package, requirements_file
from tpuenv._internal.requirements.conditions import EVERY, Pythons
from tpuenv._internal.requirements.declared import Dependencies, Install, Line, Refusal
from tpuenv._internal.requirements.projects import choice, indexes, poetry, pyproject, uv
from tpuenv._internal.requirements.projects.listed import Entry, Table, by_name, entries, load
from tpuenv.errors import InputError

# Hatch and PDM each have a name for the project's folder.
_ROOT = re.compile(r"\{root:uri\}|file:///\$\{PROJECT_ROOT\}")


class Project:
    """`path` is the package's `pyproject.toml`, which needn't exist beside a `setup.py`."""

    def __init__(self, path: Path, install: Install, declared: Dependencies) -> None:
        self._path, self._folder, self._install, self._declared = path, path.parent, install, declared
        self._data = load(path)
        self._poetry = self._data.get("tool", {}).get("poetry", {})
        self._listed = pyproject.listed(path, self._data)
        self.name = canonicalize_name(self._listed.name or install.name)
        self._root = uv.workspace_root(self._folder)
        self._sources = uv.sources(self._folder, self._root)
        self._indexes = [
            *poetry.indexes(self._poetry),
            *uv.named_indexes(self._folder),
            *uv.named_indexes(self._root),
        ]
        self._pythons = conditions.pythons(install.marker)
        self._taken: set[tuple[str, Pythons]] = set()
        self.extras = choice.extras(self._listed, install, declared)
        self.groups = choice.groups(self._listed, install, self._default_groups())

    def _default_groups(self) -> list[str]:
        if self._install.tool == "uv":
            return uv.default_groups(self._folder, list(self._listed.groups))
        return poetry.default_groups(self._listed, self._poetry) if self._install.tool == "poetry" else []

    def read(self, is_first: bool) -> str:
        """Adds it all, and gives the index that replaces PyPI, if any does.

        Only the first package of an install decides on uv's settings, and the others are its dependencies.
        """
        declared, listed = self._declared, self._listed
        declared.opening(listed.path)
        declared.requires_python = declared.requires_python or listed.requires_python
        of_pdm = indexes.of_pdm(self._data.get("tool", {}).get("pdm", {}))
        replacing = indexes.search([*poetry.indexes(self._poetry), *of_pdm], self._path, declared)
        if is_first:
            of_uv = uv.read_settings(self._folder, declared, as_pip=self._install.tool == "pip")
            replacing = replacing or of_uv
            self._add_bounds(uv.table(self._root))
        # uv may not ask this folder's own indexes, but PyPI must not stand in for them.
        indexes.search(uv.named_indexes(self._folder), self._path, declared)
        start = len(declared.lines)
        if self._install.dependencies:
            declared.notes += listed.notes
            self._add(listed.dependencies, self._pythons)
        for name in self.extras:
            self._add_extra(name, self._pythons)
        limits = by_name(uv.table(self._folder).get("dependency-groups", {}))
        for name in self.groups:
            allowed = limits.get(name, {}).get("requires-python", "")
            self._add(listed.groups[name], self._pythons & conditions.allowed_by(allowed))
        self._add_package()
        declared.unasked |= self._with_sources() - {line.requirement.name for line in declared.lines[start:]}
        if is_first and not (self.extras or self.groups):
            self._mention_tpus()
        return replacing

    def _add_bounds(self, settings: Table) -> None:
        for entry in entries(settings.get("constraint-dependencies", ())):
            self._parse(entry, constraint=True)
        for entry in entries(settings.get("override-dependencies", ())):
            self._declared.overrides.append(str(parse_requirement(entry.text)))

    def _add_package(self) -> None:
        declared, install = self._declared, self._install
        is_built = install.package and own_package.is_built(self._folder, self._data, self.name)
        if not self.name and is_built:
            self._add_nameless()
        elif self.name and (install.name or (install.package and own_package.is_package(self._data))):
            own_package.add(declared, self._listed.path, self.name, is_built, self._pythons)
        elif self.name and install.tool != "pip":
            declared.no_fallback.add(self.name)

    def _add_nameless(self) -> None:
        declared, path = self._declared, self._listed.path
        declared.not_carried.append(f"{path}: the package itself, since its name can't be read")
        if not (self._install.is_given or declared.inside(self._folder) == Path()):
            reason = "Its name is computed, and the index may have one of that name: write NAME @ PATH."
            declared.nameless.append(
                Refusal(str(path), f"./{declared.inside(self._folder) or self._folder}", reason)
            )
            declared.unasked.add(canonicalize_name(self._folder.name))

    def _with_sources(self) -> set[str]:
        """Names the packages with a source of their own, which holds for them as others' dependencies too."""
        public = {"pypi", *(index.name.lower() for index in self._indexes if addresses.is_public(index.url))}
        found = set(uv.members(self._root)) - {self.name}
        for name, sources in self._sources.items():
            for source in sources:
                is_public = source.get("index", "").lower() in public or addresses.is_public(
                    source.get("url", "")
                )
                # A source for one extra, group or platform is how a project lets the others use the index.
                is_limited = (
                    "extra" in source or "group" in source or self._settled(source.get("marker", "")) != EVERY
                )
                if not (is_public or is_limited):
                    found.add(name)
        for entry in chain(*self._listed.extras.values(), *self._listed.groups.values()):
            is_private = entry.index and entry.index.lower() not in public
            if is_private or (entry.place and not addresses.is_public(entry.place)):
                found.add(entry.name)
        return found

    def _mention_tpus(self) -> None:
        for kind, names in (("an extra", self._listed.extras), ("a group", self._listed.groups)):
            if for_tpus := [name for name in names if "tpu" in name.split("-")]:
                self._declared.notes.append(f"{self._path} has {kind} for TPUs: add --extra {for_tpus[0]}.")
                return

    def _add_extra(self, name: str, pythons: Pythons) -> None:
        is_new = pythons and (name, pythons) not in self._taken
        if is_new and choice.has_extra(name, self._listed, self._install, self._declared):
            self._taken.add((name, pythons))
            self._add(self._listed.extras[name], pythons)

    def _add(self, listed: Sequence[Entry], pythons: Pythons) -> None:
        for entry in listed if pythons else ():
            for line in self._lines(entry, pythons):
                wanted = line.requirement
                applying = pythons & self._settled(str(wanted.marker or ""))
                # An extra may bring others in by naming the project itself, like `mine[train]`.
                if wanted.name == self.name:
                    for extra in sorted(wanted.extras):
                        self._add_extra(extra, applying)
                    continue
                if entry.index:
                    self._bind(wanted.name, entry.index, applying)
                for one in self._sourced(replace(line, other_ranges=entry.other_ranges), applying):
                    self._declared.lines += conditions.limited(one, pythons, self.extras)

    def _settled(self, marker: str) -> Pythons:
        return conditions.settled(marker, [*self.extras, *(name for name, _ in self._taken)])

    def _bind(self, package: str, index: str, pythons: Pythons) -> None:
        indexes.bind(package, index, pythons, self._indexes, self._path, self._declared)

    def _sourced(self, line: Line, pythons: Pythons) -> list[Line]:
        """Gives the line once for each of uv's sources, and as it is for the Pythons that have none."""
        wanted, placed, left = line.requirement, [], pythons
        for source in self._sources.get(wanted.name, ()):
            applying = pythons & self._settled(source.get("marker", ""))
            if not (applying and self._is_selected(source)):
                continue
            if "index" in source:
                self._bind(wanted.name, source["index"], applying)
                continue
            text = f"{with_extras(wanted.name, wanted.extras)} @ {self._place(wanted.name, source)}"
            entry = Entry(conditions.marked(text, str(wanted.marker or ""), source.get("marker", "")))
            placed += self._lines(entry, applying)
            left -= applying
        return [line] if left == pythons else [*placed, *conditions.limited(line, left, self.extras)]

    def _is_selected(self, source: Table) -> bool:
        if "extra" in source:
            return canonicalize_name(source["extra"]) in (*self.extras, *(name for name, _ in self._taken))
        return "group" not in source or canonicalize_name(source["group"]) in self.groups

    def _place(self, name: str, source: Table) -> str:
        if not source.get("workspace"):
            return addresses.place(source)
        if (member := uv.members(self._root).get(name)) is None:
            raise InputError(
                f"{self._path}: {name} is said to be in the workspace, and no member has that name.",
                "Correct its source, or check that its folder is there.",
            )
        return f"./{os.path.relpath(member, self._folder)}"

    def _lines(self, entry: Entry, pythons: Pythons) -> list[Line]:
        """Gives the entry's lines and doesn't add them. A folder that it names is put on the list to read."""
        declared = self._declared
        lines, folders, refusals = len(declared.lines), len(declared.folders), len(declared.refusals)
        if entry.place and not entry.fault:
            pythons &= self._settled(entry.marker)
            # A path is dropped at once if its marker fails, as a test of `extra` would outside the project.
            if pythons and "extra" in entry.marker:
                text = conditions.marked(entry.text.partition(" ;")[0], conditions.marker_for(pythons))
                entry = replace(entry, text=text)
        self._parse(entry)
        found, named = declared.lines[lines:], declared.folders[folders:]
        del declared.lines[lines:], declared.folders[folders:]
        if not pythons:
            del declared.refusals[refusals:]
        elif entry.index and len(declared.refusals) > refusals:
            declared.no_fallback.add(entry.name)
        for install in named:
            if applying := pythons & self._settled(install.marker):
                declared.folders.append(replace(install, marker=conditions.marker_for(applying)))
        return found

    def _parse(self, entry: Entry, constraint: bool = False) -> None:
        declared, origin = self._declared, str(self._listed.path)
        if entry.fault:
            declared.refuse(origin, entry.text, entry.fault)
        elif entry.text.startswith("-r "):
            reader = requirements_file.Reader(declared)
            reader.line(origin, f"-r {shlex.quote(entry.text.removeprefix('-r '))}", self._folder)
            reader.finish()
        else:
            try:
                text = _ROOT.sub(".", entry.text)
                requirements_file.add(declared, origin, text, self._folder, constraint=constraint)
            except InputError as error:
                declared.refuse(origin, entry.text, error.message)
