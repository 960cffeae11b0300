"""The files that a script or a Dockerfile would find. Nothing is written to the real disk."""

import os
import posixpath
from dataclasses import dataclass, replace
from pathlib import Path

from tpuenv._internal.requirements.commands import unknown
from tpuenv._internal.requirements.declared import public
from tpuenv._internal.requirements.requirements_file import PACKAGE_FILES
from tpuenv.errors import InputError


@dataclass(frozen=True)
class Changed:
    """A file whose content only running the script would tell."""

    origin: str
    is_folder: bool = False


@dataclass(frozen=True)
class _Copy:
    disk: "Disk"
    path: str


Content = Path | str | Changed | None
"""A real file or folder, a text that the script wrote, a file that can't be told, or no file."""


@dataclass(frozen=True)
class Disk:
    entries: tuple[tuple[str, Content | _Copy], ...] = ()
    """Each path with what was put there, the latest first."""
    projects: tuple[Path, ...] = ()
    """The real folders that hold the project's files."""

    def is_projects(self, found: Content) -> bool:
        if not isinstance(found, Path):
            return False
        return any(Path(os.path.realpath(found)).is_relative_to(os.path.realpath(x)) for x in self.projects)

    def with_file(self, path: str, content: Content) -> "Disk":
        return replace(self, entries=((path, content), *self.entries))

    def with_copy(self, path: str, source: "Disk", source_path: str) -> "Disk":
        return replace(self, entries=((path, _Copy(source, source_path)), *self.entries))

    def with_mount(self, path: str, source: "Disk", source_path: str) -> "Disk":
        """Unlike a copy, this hides all that was at the path."""
        return self.with_file(path, None).with_copy(path, source, source_path)

    def merged(self, other: "Disk", origin: str) -> "Disk":
        """Gives the disk after a test that can't be decided, where each branch has led to one of the two."""
        shared = 0
        for ours, theirs in zip(reversed(self.entries), reversed(other.entries), strict=False):
            if ours is not theirs:
                break
            shared += 1
        differing = [*self.entries[: -shared or None], *other.entries[: -shared or None]]
        doubted = [(path, Changed(origin, _may_be_folder(content))) for path, content in differing]
        return replace(self, entries=(*dict.fromkeys(doubted), *self.entries[len(self.entries) - shared :]))

    def find(self, path: str) -> Content:
        for place, content in self.entries:
            if not (path == place or path.startswith(place.rstrip("/") + "/")):
                continue
            inside = path[len(place) :].lstrip("/")
            if isinstance(content, _Copy):
                if (
                    found := content.disk.find(posixpath.normpath(posixpath.join(content.path, inside)))
                ) is not None:
                    return found
            elif isinstance(content, Path):
                if os.path.exists(content / inside):
                    return content / inside
            elif not inside or content is None or (isinstance(content, Changed) and content.is_folder):
                return content
        return None

    def locate(self, named: Path) -> Path | str:
        """Gives the project's file or package at this path, or the text that was written there."""
        path = posixpath.normpath(named)
        described = [self.find(posixpath.join(path, name)) for name in PACKAGE_FILES]
        if package := next((one for one in described if one is not None), None):
            found: Content = package.parent if isinstance(package, Path) else package
        else:
            found = self.find(path)
        name = public(unknown.shown(posixpath.basename(path)))
        if isinstance(found, Changed):
            raise InputError(
                f"What {name} holds is known only once {found.origin} has run. Give the finished file with "
                "-r, or for a repository write `pip install git+URL`."
            )
        if found is None or (package and isinstance(found, str)):
            raise InputError(f"{name} is none of the project's files, where this command looks for it.")
        return unknown.shown(found) if isinstance(found, str) else found


def _may_be_folder(content: Content | _Copy) -> bool:
    return content.is_folder if isinstance(content, Changed) else not isinstance(content, str)
