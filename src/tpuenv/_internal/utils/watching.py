"""Learns which files and variables some code looks at, so that its answer can be kept until one changes.

A list written by hand would miss a file as soon as a reader learned a new format.
"""

import hashlib
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal

Aspect = Literal["content", "names", "kind"]
"""What was learned of a path: a file's content, the names in a folder, or only what kind of thing it is."""
Look = tuple[Aspect, str, str]
"""An aspect, a path, and the state that it had."""

_TESTS = (os.path.exists, os.path.lexists, os.path.isfile, os.path.isdir, os.path.islink)
_ASPECTS: dict[object, Aspect] = {test.__code__: "kind" for test in _TESTS if hasattr(test, "__code__")}
_ASPECTS[Path.stat.__code__] = "content"
_READS_VARIABLE = type(os.environ).__getitem__.__code__
_TICK, _COARSE_TICK = 20_000_000, 2_000_000_000


@dataclass
class Watch:
    looks: set[Look] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    """The names of the variables that were read, whether they are set or not."""
    is_complete: bool = True
    """It is false if a change could go unnoticed, as when a child process did some of the reading."""


_watch: ContextVar[Watch | None] = ContextVar("watch", default=None)


def state(aspect: Aspect, path: str) -> str:
    """Gives a text that changes when this aspect of the path does."""
    try:
        if aspect == "names":
            names = sorted(name for name in os.listdir(path) if name != "__pycache__")
            return hashlib.sha256(ascii(names).encode()).hexdigest()
        is_link, status = stat.S_ISLNK(os.lstat(path).st_mode), os.stat(path)
    except (OSError, ValueError):
        return ""
    kind = f"{is_link} {stat.S_IFMT(status.st_mode)}"
    if aspect == "kind" or not stat.S_ISREG(status.st_mode):
        return kind
    # No program can set a file's change time back.
    return f"{kind} {status.st_ino} {status.st_size} {status.st_ctime_ns}"


def is_unchanged(looks: list[Look]) -> bool:
    return all(state(aspect, path) == before for aspect, path, before in looks)


@contextmanager
def watched() -> Iterator[Watch]:
    """Notes each path that the block opens, lists or tests, with its state from just before that.

    Python's audit events tell of the first two. It has no event for a test, so a profile function sees those.
    """
    if sys.getprofile() is not None:
        yield Watch(is_complete=False)
        return
    _listen()
    watch = Watch()
    token = _watch.set(watch)
    sys.setprofile(_on_call)
    try:
        yield watch
    finally:
        sys.setprofile(None)
        _watch.reset(token)


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if (watch := _watch.get()) is None:
        return
    if event == "open":
        _note("content", arguments[0])
    elif event in ("os.scandir", "os.listdir"):
        _note("names", arguments[0] or ".")
    elif event == "subprocess.Popen":
        watch.is_complete = False


def _on_call(frame: FrameType, event: str, _: object) -> None:
    if event != "call":
        return
    if aspect := _ASPECTS.get(frame.f_code):
        _note(aspect, frame.f_locals[frame.f_code.co_varnames[0]])
    elif frame.f_code is _READS_VARIABLE and (watch := _watch.get()):
        watch.variables.add(os.fsdecode(frame.f_locals["key"]))


def _note(aspect: Aspect, given: Any) -> None:
    if (watch := _watch.get()) is None or isinstance(given, int):
        return
    # Our own look at the path must not be noted in its turn.
    token = _watch.set(None)
    try:
        path = os.path.join(os.getcwd(), os.fsdecode(given))
        watch.looks.add((aspect, path, state(aspect, path)))
        if aspect == "content" and not _settle(path):
            watch.is_complete = False
    finally:
        _watch.reset(token)


def _settle(path: str) -> bool:
    """Waits until a write would give the file a new change time. It gives False if that would take long."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return True
    if not stat.S_ISREG(status.st_mode):
        return True
    # Some file systems keep only whole seconds.
    tick = _TICK if status.st_ctime_ns % 10**9 else _COARSE_TICK
    left = status.st_ctime_ns + tick - time.time_ns()
    if 0 < left <= _TICK:
        time.sleep(left / 1e9)
    return left <= _TICK
