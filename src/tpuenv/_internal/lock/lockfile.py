"""Reading and writing the files in `lockfiles/`, without losing anything that the user wrote."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import msgspec

from tpuenv._internal.debian import pinning
from tpuenv._internal.lock import freshness, requirements_txt
from tpuenv._internal.model import manifest, written
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.model.project import MANIFEST, REQUIREMENTS, Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.resolver.newest import Behind
from tpuenv._internal.utils import checksums, files, ui, user_files
from tpuenv._internal.utils.user_files import Output

_HINT = "Move it, or add --overwrite."
_MARK = "# Written by `tpuenv lock "
_HEADER = re.compile(rf"\A#\n{_MARK}.*\n(#.*\n)*#\n")
_VIA = re.compile(r"^    #( via| via \S+|   \S+)$", re.MULTILINE)


@dataclass(frozen=True)
class Lock:
    manifest: Manifest
    body: str
    """`requirements.txt`, less its header."""
    behind: Sequence[Behind] = field(default=(), compare=False)


def read(project: Project, target: Target) -> Lock | None:
    found = project.find_lock(target)
    lines = freshness.requirements_text(project, target).splitlines(keepends=True)
    body = "".join(line for line in lines if not line.startswith("#"))
    return Lock(found, body) if found else None


@dataclass(frozen=True)
class LockFiles:
    requirements: Output
    manifest: Output

    def contents(self, lock: Lock) -> dict[Output, bytes]:
        text = requirements_txt.header(lock.manifest) + lock.body
        return {self.requirements: text.encode(), self.manifest: files.pretty(lock.manifest)}

    def write(self, lock: Lock, along: dict[Output, bytes] | None = None) -> None:
        """Writes both files and those `along` together. An edited `requirements.txt` is kept as a copy."""
        contents = self.contents(lock) | (along or {})
        path, text = self.requirements.path, contents[self.requirements]
        before = path.read_bytes() if path.is_file() else b""
        if before == text or not _has_mark(before) or not self._is_edited(before):
            user_files.write_together(contents)
            return
        names = (path.with_name(f"requirements.edited-{number}.txt") for number in count(1))
        copy = next(name for name in names if not name.exists())
        user_files.write_together({user_files.claim(copy, lambda _: False, False): before, **contents})
        ui.warn(f"{path} was edited, and is written anew. The edited one is now {copy.name}.")

    def _is_edited(self, data: bytes) -> bool:
        text, path = files.as_text(data), self.manifest.path
        has_own_comment = "#" in re.sub(r"(?<=\S)#", "", _VIA.sub("", _HEADER.sub("", text)))
        pinned = manifest.read(path).requirements_digest if path.exists() else ""
        return has_own_comment or requirements_txt.digest(text) != pinned


def _has_mark(data: bytes) -> bool:
    return _MARK in files.as_text(data)


def claim(folder: Path, overwrite: bool) -> LockFiles:
    """Fails if a file in a lock's folder is the user's own."""
    if (folder / MANIFEST).is_file():
        # The next lock starts from this one, so even --overwrite doesn't replace an unreadable manifest.
        manifest.read(folder / MANIFEST)
    return LockFiles(
        user_files.claim(folder / REQUIREMENTS, _has_mark, overwrite, _HINT),
        user_files.claim(folder / MANIFEST, written.is_manifest, overwrite, _HINT),
    )


def write(project: Project, target: Target, lock: Lock, overwrite: bool = False) -> None:
    claim(project.own_lock_folder(target), overwrite).write(lock)


def upgrade_os(project: Project, store: Store, overwrite: bool = False) -> None:
    output = user_files.claim(project.own_os_path, written.is_os_pins, overwrite, _HINT)
    ui.say("Pinning Debian's current packages")
    pins = msgspec.to_builtins(pinning.resolve_os(store))
    output.write(checksums.filled(files.pretty({"checksum": checksums.BLANK, **pins})))
