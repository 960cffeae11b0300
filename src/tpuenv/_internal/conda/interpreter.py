"""A target's own Python, unpacked so that it runs on this machine."""

import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from tpuenv._internal.archive import folder
from tpuenv._internal.cache.code_hash import code_hash
from tpuenv._internal.conda.unpack import conda_entries
from tpuenv._internal.model.manifest import Conda
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files
from tpuenv.errors import InputError


def can_run() -> bool:
    return sys.platform == "linux" and platform.machine() == "x86_64"


def require_linux(job: str) -> None:
    if not can_run():
        raise InputError(
            f"{job} runs the target's interpreter, which needs Linux on x86-64.",
            "Lock here, and do this on the TPU VM or in CI. docs/installing.md shows both.",
        )


def interpreter(pins: Sequence[Conda], store: Store, only: str = "") -> Path:
    """Unpacks `pins` in the cache, and gives their `python`. `only` is a pattern of the paths to keep."""
    require_linux("This command")
    inputs = [code_hash(__name__), [pin.sha256 for pin in pins], str(store.cache.root), only]
    key = files.digest(files.canonical(inputs))
    prefix = str(store.cache.path("trees", key))

    def fill(root: Path) -> None:
        for pin in pins:
            entries = conda_entries(store.fetch(pin), pin, prefix)
            wanted = (entry for entry in entries if re.search(only, entry.path.removeprefix(prefix)))
            folder.write(wanted, root, prefix)

    return store.cache.tree(key, fill) / "bin" / "python"
