"""Scripts that measure, each in a process of its own. They judge nothing.

A probe is a function that takes JSON arguments and returns a JSON object. It reports through files in
its working folder, because frameworks write what they like to both output streams.
"""

from __future__ import annotations

import faulthandler
import gc
import importlib
import json
import os
import resource
import signal
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from . import forkserver

_notes: dict[str, Any] = {}
_folder = Path()


def note(**facts: Any) -> None:
    """Record facts at once, so that they survive an abort. `doing` completes "Failed while ..."."""
    _notes.update(facts)
    draft = _folder / "notes.tmp"
    draft.write_text(json.dumps(_notes))
    draft.replace(_folder / "notes.json")


def finish(result: dict[str, Any]) -> NoReturn:
    """End the probe from inside a framework's call, to which there is nothing to return."""
    note(result=result, doing="exiting")
    os._exit(0)


def load(module: str) -> ModuleType:
    """Imports a module, and hides its objects from the collector, which would walk them and free none."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def _enter(folder: str) -> dict[str, Any]:
    """Report to this folder from now on, and give its request."""
    global _folder
    _folder = Path(folder)
    # faulthandler needs no interpreter lock, so it also shows a hang inside native code.
    stacks = os.open(_folder / "stack.txt", os.O_WRONLY | os.O_CREAT, 0o600)
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR1, stacks)
    request: dict[str, Any] = json.loads((_folder / "request.json").read_text())
    note(doing="importing the framework")
    return request


def _answer(request: dict[str, Any]) -> None:
    module, function = request["probe"].rsplit(".", 1)
    probe = getattr(load(f"{__name__}.{module}"), function)
    note(result=probe(**request["arguments"]), doing="exiting")


def _answer_as_fork(folder: str) -> None:
    _notes.clear()
    os.chdir(folder)
    request = _enter(folder)
    os.environ["HOME"] = request["home"]
    note(forked=True)
    _answer(request)


def main(folder: str) -> None:
    # A framework's core dump runs to gigabytes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    request = _enter(folder)
    try:
        _answer(request)
        if "forkserver" in request and (forks_folder := forkserver.start(request["forkserver"])):
            _answer_as_fork(forks_folder)
        elif request["probe"].startswith("imports."):
            # Taking a framework's modules apart at exit takes a second, so only these checks test it.
            gc.unfreeze()
    except (Exception, SystemExit) as error:
        note(error=f"{type(error).__name__}: {error}"[:8000], traceback=traceback.format_exc()[-8000:])
        sys.exit(1)
