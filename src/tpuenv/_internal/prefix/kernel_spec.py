"""The file by which Jupyter finds a prefix's kernel.

A bundle carries this file, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

LAUNCHER = "share/tpuenv/kernel/launch.py"


def path(name: str) -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "jupyter")
    return Path(os.environ.get("JUPYTER_DATA_DIR") or data, "kernels", f"tpuenv-{name}", "kernel.json")


def _spec(prefix: object, name: str) -> dict[str, object]:
    argv = [f"{prefix}/bin/python", "-E", f"{prefix}/{LAUNCHER}", "-f", "{connection_file}"]
    return {"argv": argv, "display_name": f"tpuenv: {name}", "language": "python"}


def content(prefix: Path, name: str) -> bytes:
    return json.dumps(_spec(prefix, name), indent=2).encode()


def is_ours(data: bytes, name: str) -> bool:
    """Says whether the spec is as we write it, for whatever prefix."""
    try:
        found = json.loads(data)
        return bool(found == _spec(found["argv"][0][: -len("/bin/python")], name))
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def starts(prefix: Path, name: str) -> bool:
    """Says whether the spec that is there starts this prefix's kernel, whatever else the user has set."""
    try:
        return f"{prefix}/{LAUNCHER}" in json.loads(path(name).read_bytes())["argv"]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return False


def register(prefix: Path, name: str, warn: Callable[[str], None], overwrite: bool = False) -> Path | None:
    """Writes the spec and gives its folder, if the prefix has a kernel and the user's home can be written."""
    if not (prefix / LAUNCHER).exists():
        return None
    spec = path(name)
    if starts(prefix, name) and not overwrite:
        return spec.parent
    # If the spec is a link, the link stays and the file that it leads to is replaced.
    real = Path(os.path.realpath(spec))
    partial = real.with_suffix(f".{os.getpid()}.partial")
    try:
        earlier = real.read_bytes() if real.exists() and not overwrite else b""
        if earlier and not is_ours(earlier, name):
            warn(f"no Jupyter kernel was added, since tpuenv didn't write {spec} or it was edited since")
            return None
        real.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content(prefix, name))
        if real.exists():
            shutil.copymode(real, partial)
        partial.replace(real)
    except OSError as error:
        warn(f"no Jupyter kernel was added to {spec.parent} ({error.strerror}); JUPYTER_DATA_DIR moves it")
        return None
    return spec.parent
