"""A target's files, with edits that are not yet written, and the lists in them that the target reads.

Whether it reads a line is found out by asking the readers that `lock` uses, with and without that line.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.utils import canonicalize_name

from tpuenv._internal.edit import toml_lists
from tpuenv._internal.edit.document import Document
from tpuenv._internal.edit.lists import Editable, Item
from tpuenv._internal.edit.text_lists import RequirementsFile
from tpuenv._internal.edit.toml_lists import TomlArray
from tpuenv._internal.model import target as targets
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.requirements import kinds
from tpuenv._internal.requirements.commands import dockerfile, script
from tpuenv._internal.requirements.declared import Dependencies
from tpuenv._internal.requirements.locks import lock_files
from tpuenv._internal.utils import files

_OTHER_FORMATS = (".py", ".cfg", ".lock", ".yml", ".yaml", ".ipynb")
_PROBE = "tpuenv-probe"
"""A package that is put into a list for a moment, to see whether the target reads that list."""


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


class Draft:
    def __init__(self, project: Project, target: Target) -> None:
        self._project, self._target = project, target
        self.own = targets.read(target.path)
        self.originals: dict[Path, Document] = {}
        self._edited: dict[Path, Document] = {}
        self.opened = sorted(map(Path, self._declared().opened))
        self.own_list = toml_lists.of_target(real(target.path), self.text(real(target.path)))
        self.lists: list[Editable] = [one for path in self.opened for one in self._lists_in(path)]
        self.lists.append(self.own_list)

    def _lists_in(self, path: Path) -> list[Editable]:
        suffix = path.suffix.lower()
        if not path.is_file() or path.name in lock_files.NAMES or suffix in _OTHER_FORMATS:
            return []
        text = self.text(path)
        if suffix == ".toml":
            return toml_lists.of_pyproject(path, text)
        is_program = dockerfile.is_dockerfile(path, text) or script.is_script(path, text)
        return [] if is_program else [RequirementsFile(path)]

    def text(self, path: Path) -> str:
        if path not in self.originals:
            self.originals[path] = Document(path, path.read_bytes())
        return self._edited.get(path, self.originals[path]).text

    def set_text(self, path: Path, text: str) -> None:
        self._edited[path] = self.originals[path].with_text(text)

    @property
    def contents(self) -> dict[Path, bytes]:
        """The new bytes of each file that has changed."""
        return {path: x.data for path, x in self._edited.items() if x.data != self.originals[path].data}

    @property
    def other_locks(self) -> list[Path]:
        return [path for path in self.opened if path.name in lock_files.NAMES]

    @property
    def held(self) -> set[str]:
        """Names the packages that another tool's lock keeps at their versions."""
        lines = self._declared().constraints
        return {line.requirement.name for line in lines if real(line.origin) in self.other_locks}

    def _declared(self) -> Dependencies:
        declared = Dependencies(project_folder=self._project.folder)
        sources = kinds.Sources(declared, self.own.extras)
        with files.drafted(self.contents):
            for name in self.own.requirements_from:
                sources.read(self._project.folder / name)
        return declared

    def asked(self) -> Iterator[tuple[str, str]]:
        """Gives the package and the origin of each line that the target has now, without its parent's."""
        declared = self._declared()
        yield from ((line.requirement.name, line.origin) for line in declared.lines)
        for one in declared.refusals:
            yield canonicalize_name(re.split(r"[^\w.-]", one.text)[0]), one.origin
        own = self.own_list
        yield from ((item.requirement.name, str(own.path)) for item in own.items(self.text(own.path)))

    def counts(self) -> Counter[str]:
        return Counter(name for name, _ in self.asked())

    @contextmanager
    def _trying(self, path: Path, text: str) -> Iterator[None]:
        edited = dict(self._edited)
        try:
            self.set_text(path, text)
            yield
        finally:
            self._edited = edited

    def _counts_with(self, path: Path, text: str) -> Counter[str]:
        with self._trying(path, text):
            return self.counts()

    def is_read(self, place: Editable) -> bool:
        """Says whether a line that is added there reaches the target, and hides no other line from it."""
        with_probe = self._counts_with(place.path, place.append(self.text(place.path), _PROBE))
        return _PROBE in with_probe and not self.counts() - with_probe

    def holders(self, name: str) -> list[tuple[Editable, Item]]:
        """Finds the lines by which the target asks for a package, and so no constraint or unused extra."""
        found, count = [], self.counts()[name]
        for place in self.lists:
            text = self.text(place.path)
            for item in (one for one in place.items(text) if one.requirement.name == name):
                if self._counts_with(place.path, self.without(place, item))[name] < count:
                    found.append((place, item))
        return found

    def without(self, place: Editable, item: Item) -> str:
        """Gives the file's text less the item, and less what Poetry's tables only added to that line."""
        text, name = place.delete(self.text(place.path), item), item.requirement.name
        beside = [one for one in self.lists if one.path == place.path]
        arrays = [one for one in beside if isinstance(one, TomlArray)]
        if place not in arrays or any(x.requirement.name == name for one in arrays for x in one.items(text)):
            return text
        # Left behind, such an entry would become a requirement once the standard list is empty.
        for table in (one for one in beside if one not in arrays and one.extra == place.extra):
            for entry in (one for one in table.items(text) if one.requirement.name == name):
                text = table.delete(text, entry)
        return text

    def included(self) -> set[Path]:
        """Gives the files that are read only because a requirements file names them."""
        found: set[Path] = set()
        for place in (one for one in self.lists if isinstance(one, RequirementsFile)):
            with self._trying(place.path, ""):
                found |= set(self.opened) - set(map(Path, self._declared().opened))
        return found
