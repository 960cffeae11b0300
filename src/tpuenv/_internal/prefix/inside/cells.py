"""The cell magic `%%tpuenv`, which runs a cell in this environment's kernel.

`%tpuenv restart` forgets their state and frees the TPU. It needs only what every notebook has.
"""

from __future__ import annotations

import atexit
import contextlib
import glob
import os
import queue
import re
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.display import clear_output, display
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

START_SECONDS = 120
_USAGE = "Start a cell with %%tpuenv [-i NAMES] [-o NAMES], or run %tpuenv restart."


class CellError(Exception):
    """A cell failed in the other kernel. The notebook shows that kernel's traceback, and stops."""

    def _render_traceback_(self) -> list[str]:
        return list(self.args[1:])


def _holds_tpu() -> bool:
    opened = map(os.path.realpath, glob.glob("/proc/self/fd/*"))
    return any(re.fullmatch(r"/dev/(accel|vfio/)\d+", path) for path in opened)


class Kernel:
    def __init__(self, prefix: Path, variables: dict[str, Any]) -> None:
        self._prefix, self._variables = prefix, variables
        self._manager: Any = None
        self._client: Any = None
        atexit.register(self.stop)

    def _start(self) -> None:
        if _holds_tpu():
            sys.stderr.write(
                "The notebook's own kernel holds the TPU, so these cells can't use it. Restart the session,\n"
                "and import jax, torch_xla and tensorflow only in %%tpuenv cells.\n"
            )
        launch = [f"{self._prefix}/bin/python", "-E", f"{self._prefix}/share/tpuenv/kernel/launch.py"]
        # Sockets in a private folder need no port, and no other user can reach them.
        self._folder = tempfile.TemporaryDirectory(prefix="tpuenv-")
        self._manager = KernelManager(transport="ipc", ip=f"{self._folder.name}/kernel")
        self._manager._kernel_spec = KernelSpec(argv=[*launch, "-f", "{connection_file}"], language="python")
        self._manager.start_kernel()
        self._client = self._manager.blocking_client()
        self._client.start_channels()
        self._client.wait_for_ready(timeout=START_SECONDS)

    def stop(self) -> None:
        if self._manager:
            if self._client:
                self._client.stop_channels()
            with contextlib.suppress(RuntimeError):
                self._manager.shutdown_kernel(now=True)
            self._manager = self._client = None
            self._folder.cleanup()

    def magic(self, line: str, cell: str | None = None) -> None:
        """Run the cell in the installed environment. `%tpuenv restart` starts it afresh.

        `%%tpuenv -i a,b -o c` passes the variables a and b into the cell, and c out of it.
        """
        if cell is None and line.strip() == "restart":
            self.stop()
            return
        if cell is None:
            raise UsageError(_USAGE)
        going_in, coming_out = _passed(line)
        if self._manager and not self._client:
            # An earlier start was interrupted halfway.
            self.stop()
        if not self._manager:
            self._start()
        script = f"{self._prefix}/share/tpuenv/passing.py"
        here, there = runpy.run_path(script), f"__import__('runpy').run_path({script!r})"
        with tempfile.TemporaryDirectory(prefix="tpuenv-") as folder:
            if going_in:
                here["save"](folder, going_in, self._variables)
                self._run(f"globals().update({there}['load']({folder!r}, {going_in!r}))", is_ours=True)
            self._run(cell)
            if coming_out:
                self._run(f"{there}['save']({folder!r}, {coming_out!r}, globals())", is_ours=True)
                self._variables.update(here["load"](folder, coming_out))

    def _run(self, code: str, is_ours: bool = False) -> None:
        self._follow(
            self._client.execute(code, store_history=not is_ours, allow_stdin=False, stop_on_error=False)
        )

    def _follow(self, request: str) -> None:
        failure = None
        while True:
            try:
                message = self._client.get_iopub_msg(timeout=0.5)
            except KeyboardInterrupt:
                self._manager.interrupt_kernel()
                continue
            except queue.Empty:
                if self._manager.is_alive():
                    continue
                self.stop()
                died = "The environment's kernel died, and its state is lost. `tpuenv doctor` may say why."
                raise CellError(died, died) from None
            kind, content = message["msg_type"], message["content"]
            if kind == "error":
                failure = CellError(f"{content['ename']}: {content['evalue']}", *content["traceback"])
            elif (
                content.get("execution_state") == "idle" and message["parent_header"].get("msg_id") == request
            ):
                break
            else:
                _show(kind, content)
        if failure:
            raise failure


def _passed(line: str) -> tuple[list[str], list[str]]:
    """Reads `-i a,b -o c` as the names that go into a cell and those that come out."""
    names: dict[str, list[str]] = {"-i": [], "-o": []}
    option = ""
    for argument in line.replace(",", " ").split():
        if argument in names:
            option = argument
        elif option and argument.isidentifier():
            names[option].append(argument)
        else:
            raise UsageError(_USAGE)
    return names["-i"], names["-o"]


def _show(kind: str, content: dict[str, Any]) -> None:
    if kind == "stream":
        print(content["text"], end="", file=getattr(sys, content["name"]), flush=True)
    elif kind == "clear_output":
        clear_output(wait=content["wait"])  # type: ignore[no-untyped-call]
    elif kind in ("display_data", "update_display_data", "execute_result"):
        identity = (content.get("transient") or {}).get("display_id")
        options = {"display_id": identity, "update": kind == "update_display_data"} if identity else {}
        display(content["data"], raw=True, metadata=content["metadata"], **options)  # type: ignore[no-untyped-call]


def load_ipython_extension(shell: Any) -> None:
    if earlier := shell.find_cell_magic("tpuenv"):
        earlier.__self__.stop()
    kernel = Kernel(Path(__file__).resolve().parents[2], shell.user_ns)
    shell.register_magic_function(kernel.magic, "line_cell", "tpuenv")
