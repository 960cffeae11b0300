"""`lockfiles/os.json`: the Debian packages that all targets share."""

from pathlib import Path

from tpuenv._internal.model.manifest import Deb, Record
from tpuenv._internal.utils import files

FORMAT = 1


class OsPins(Record, frozen=True, kw_only=True):
    format: int
    release: str
    base: tuple[Deb, ...]
    sandbox: tuple[Deb, ...]
    """bubblewrap and its libraries. They run on the host, and are no part of an image."""

    @property
    def digest(self) -> str:
        return files.digest(files.canonical(self.base))


def read(path: Path) -> OsPins:
    return files.read_json(path, OsPins, FORMAT, "Restore it, or run `tpuenv lock --upgrade-os --overwrite`.")
