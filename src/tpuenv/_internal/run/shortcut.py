"""Starts a job in the sandbox as the last one was started, if nothing that led there has changed.

Only the way from the project's files to the unpacked image is remembered. The TPU, the certificates and the
mounts are looked at for each job.
"""

import os
import re
import shutil
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.engines.bubblewrap import Unpacked
from tpuenv._internal.model import machine
from tpuenv._internal.run.chosen import Chosen, Ready
from tpuenv._internal.run.notices import Notices
from tpuenv._internal.run.request import Request
from tpuenv._internal.utils import files, places, watching

REFUSAL_SECONDS = 3600
"""After this long, an index that refused libtpu is asked again."""
# These settings choose the cache, the mirrors and the programs. Reading the project may add other variables.
_SETTING = re.compile(r"(?i)(TPUENV|XDG|PIP|UV|APT|GIT)_|CONDA|MAMBA|HOME$|PATH$|\w+_PROXY$")
_AREA = "runs"


@dataclass(frozen=True)
class _Record:
    circumstances: str
    variables: list[str]
    looks: list[watching.Look]
    written: float
    chosen: Chosen
    unpacked: Unpacked
    warnings: list[str]


class Shortcut:
    def __init__(self, request: Request, folder: Path, cache: Cache) -> None:
        self._cache = cache
        choices = [request.target, request.no_tpu, request.offline, request.locked, request.mounts]
        self._key = files.digest(ascii([os.path.realpath(folder), *choices]).encode())
        self._environ, self._system = dict(os.environ), _system()

    def _circumstances(self, variables: Collection[str]) -> str:
        """Hashes all that counts besides the project's files. No variable's value is stored."""
        env = [item for item in self._environ.items() if item[0] in variables or _SETTING.match(item[0])]
        return files.digest(ascii([sorted(env), self._system]).encode())

    @staticmethod
    def suits(request: Request) -> bool:
        """Says whether this is a plain run that is sure to take the sandbox. An engine may yet start."""
        if not request.is_live or request.find_links or request.unsupported("sandbox"):
            return False
        if request.engine:
            return request.engine == "sandbox"
        return not (shutil.which("docker") or shutil.which("podman"))

    def recall(self, notices: Notices) -> Ready | None:
        """The caller holds `cache.in_use()` until the job ends."""
        last = self._cache.read_record(_AREA, self._key, _Record)
        if last is None or last.circumstances != self._circumstances(last.variables):
            return None
        if last.chosen.fallback and not 0 <= time.time() - last.written < REFUSAL_SECONDS:
            return None
        if not watching.is_unchanged(last.looks):
            return None
        if self._cache.missing_trees(last.unpacked.trees):
            return None
        for warning in last.warnings:
            notices.warn(warning)
        return Ready(last.chosen, last.unpacked)

    def remember(self, watch: watching.Watch, ready: Ready, warnings: list[str]) -> None:
        assert isinstance(ready.engine, Unpacked)
        # The cache's own files change with each use, and the job needs none but its trees.
        looks = [look for look in watch.looks if not Path(look[1]).is_relative_to(self._cache.root)]
        record = _Record(
            circumstances=self._circumstances(watch.variables),
            variables=sorted(watch.variables),
            looks=sorted(looks),
            written=time.time(),
            chosen=ready.chosen,
            unpacked=ready.engine,
            warnings=warnings,
        )
        # A path that isn't UTF-8 doesn't fit into a record.
        with suppress(UnicodeError):
            self._cache.write_record(_AREA, self._key, record)


def _system() -> list[object]:
    """Describes tpuenv's own files, and the machine."""
    own = [
        watching.state("content", os.path.join(top, name))
        for folder in (places.DATA.parent, places.bundled() / "smoke")
        for top, _, names in os.walk(folder)
        if not top.endswith("__pycache__")
        for name in names
    ]
    return [sorted(own), sys.executable, os.geteuid(), os.uname(), machine.detect() is None]
