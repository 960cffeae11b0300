"""The verdict on a pinned file. A large file is searched once, and then known by its sha256."""

import os
from functools import cache
from pathlib import Path

from tpuenv._internal.archive import nested
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.context import key_files, key_text
from tpuenv._internal.context.key_files import Verdict
from tpuenv._internal.model.manifest import Pin
from tpuenv._internal.utils import credentials, files

_WORTH_A_RECORD = 1 << 14
"""A smaller file is searched as fast as its record would be read."""


@cache
def _rules() -> str:
    """A verdict must not outlive the code that gave it."""
    modules = (nested, credentials, key_files, key_text)
    return files.digest(b"".join(Path(str(module.__file__)).read_bytes() for module in modules))


def content(pin: Pin, root: Path, cache: Cache | None) -> Path | None:
    """Finds the pinned bytes. A stale lock still builds from the cache, which has the file as it was."""
    places = [cache.root / "files" / pin.sha256] if cache else []
    if pin.url.startswith("./"):
        places.append(root / pin.url)
    readable = (path for path in places if os.path.isfile(path) and os.access(path, os.R_OK))
    return next((path for path in readable if files.file_hash(path) == pin.sha256), None)


def of_pin(pin: Pin, root: Path, cache: Cache | None) -> Verdict | None:
    """Gives None for a file that was never searched, and is neither in the cache nor in the project."""
    records = cache if pin.size >= _WORTH_A_RECORD else None
    key = files.digest(f"{_rules()} {pin.sha256}".encode()) if records else ""
    if records and (known := records.read_record("verdicts", key, Verdict)):
        return known
    if (path := content(pin, root, cache)) is None:
        return None
    verdict = key_files.examine(path)
    if records:
        records.write_record("verdicts", key, verdict)
    return verdict
