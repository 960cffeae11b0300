"""Examines another Python from outside. It may be of any age, and nothing is written into it."""

import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from tpuenv._internal.engines.base import ON_CPU
from tpuenv._internal.utils import process
from tpuenv.errors import InputError, OutsideError

_DESCRIBE = "import json, sys; print(json.dumps(['%d.%d.%d' % sys.version_info[:3], sys.path]))"
_IMPORT = """import sys
if sys.version_info[0] > 2:
    import faulthandler; faulthandler.enable(); faulthandler.dump_traceback_later({seconds})
import {modules}
"""
# No framework may open the chips or ask the metadata server, and none may leave files behind.
_HARMLESS = ON_CPU | {"TPU_LOAD_LIBRARY": "0", "PYTHONDONTWRITEBYTECODE": "1"}
_SCRATCH = ("TMPDIR", "TPU_LOG_DIR", "KERAS_HOME", "MPLCONFIGDIR", "XDG_CACHE_HOME")


def default() -> str:
    """Chooses the Python to examine: our own if it has a framework, or else the one on the path."""
    if any(canonicalize_name(x.name or "") in ("jax", "torch-xla") for x in metadata.distributions()):
        return sys.executable
    return shutil.which("python") or shutil.which("python3") or sys.executable


@dataclass(frozen=True)
class Interpreter:
    path: str
    version: str
    folders: list[str]
    ahead: str = ""
    """A folder whose packages are imported in place of its own."""

    @property
    def is_made_by_uv(self) -> bool:
        settings = Path(self.path).parent.parent / "pyvenv.cfg"
        return settings.is_file() and b"\nuv = " in settings.read_bytes()

    def distributions(self) -> dict[str, metadata.Distribution]:
        """Gives what is installed. Of two with one name, it is the one that would be imported."""
        found: dict[str, metadata.Distribution] = {}
        for one in metadata.distributions(path=self.folders):
            # Doctor is run on broken installs, so one unreadable package must not stop it.
            with suppress(OSError, ValueError, KeyError, TypeError):
                found.setdefault(canonicalize_name(one.metadata["Name"] or ""), one)
        found.pop("", None)
        return found

    def files(self, relative: str) -> Iterator[Path]:
        return (path for folder in self.folders if (path := Path(folder, relative)).exists())

    def failure(self, modules: list[str], seconds: int) -> str:
        """Imports the modules in this order, and gives what that printed if it failed."""
        script = _IMPORT.format(seconds=seconds, modules=", ".join(modules))
        doing = f"importing {' after '.join(reversed(modules))}"
        with tempfile.TemporaryDirectory() as scratch:
            env = {
                "TPU_ACCELERATOR_TYPE": "v4-8",
                **os.environ,
                **_HARMLESS,
                **dict.fromkeys(_SCRATCH, scratch),
            }
            if self.ahead:
                env["PYTHONPATH"] = os.pathsep.join(filter(None, [self.ahead, env.get("PYTHONPATH")]))
            command = [*process.without_network(), self.path, "-c", script]
            status, output = process.with_deadline(command, env, seconds + 1, scratch)
        if status is None:
            return f"{output}\nStill importing {modules[-1]} after {seconds} s."
        ending = f"killed by {signal.Signals(-status).name}" if status < 0 else f"status {status}"
        return f"{output}\nError: {ending} while {doing}." if status else ""


def describe(name: str) -> Interpreter:
    """Asks a Python for its version and its folders. `name` may also be an environment's folder."""
    path = shutil.which(f"{name}/bin/python" if os.path.isdir(name) else name)
    if path is None:
        raise InputError(f"There is no interpreter {name}.", "Give --python the path of a `python`.")
    path = os.path.abspath(path)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            done = process.run([path, "-B", "-c", _DESCRIBE], cwd=Path(scratch), timeout=60)
        version, folders = json.loads(done.stdout.splitlines()[-1])
    except (OutsideError, ValueError, IndexError, TypeError) as error:
        raise InputError(f"{name} doesn't run as Python: {error}", "Check it with `--version`.") from None
    return Interpreter(path, version, [folder for folder in folders if folder])
