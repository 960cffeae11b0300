"""The file by which Jupyter finds a prefix's kernel. It needs only the standard library of Python 3.8."""

from __future__ import annotations

import json
import os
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
