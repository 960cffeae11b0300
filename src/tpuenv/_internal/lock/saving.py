"""Writing a lock's two files, with nothing of the user's lost."""

import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tpuenv._internal.lock import requirements_txt
from tpuenv._internal.model import manifest, written
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.model.project import MANIFEST, REQUIREMENTS
from tpuenv._internal.utils import files, ui, user_files
from tpuenv._internal.utils.user_files import Output

HINT = "Move it, or add --overwrite."
_MARK = "# Written by `tpuenv lock "
_HEADER = re.compile(rf"\A#\n{_MARK}.*\n(#.*\n)*#\n")
_VIA = re.compile(r"^    #( via| via \S+|   \S+)$", re.MULTILINE)


@dataclass(frozen=True)
class LockFiles:
    requirements: Output
    manifest: Output

    def write(self, lock: Manifest, body: str, along: dict[Output, bytes] | None = None) -> None:
        """Writes both files and those `along` together. An edited `requirements.txt` is kept as a copy."""
        path, text = self.requirements.path, (requirements_txt.header(lock) + body).encode()
        contents = {self.requirements: text, self.manifest: files.pretty(lock), **(along or {})}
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


def claim(folder: Path, overwrite: bool = False) -> LockFiles:
    """Fails if a file in a lock's folder is the user's own."""
    if (folder / MANIFEST).is_file():
        # The next lock starts from this one, so no flag gets past a manifest that can't be read.
        manifest.read(folder / MANIFEST)
    return LockFiles(
        user_files.claim(folder / REQUIREMENTS, _has_mark, overwrite, HINT),
        user_files.claim(folder / MANIFEST, written.is_manifest, overwrite, HINT),
    )
