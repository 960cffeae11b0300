"""Which of the user's lines led to a call."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_SUITE = str(Path(__file__).parent)
_PACKAGES = re.compile(r".*/site-packages/")
# A line in these says nothing of what the program was doing.
_FRAMEWORKS = re.compile(r"(jax|jaxlib|numpy|torch|torch_xla|flax|optax|absl)/")


class Function(NamedTuple):
    """A function that jax is compiling."""

    name: str
    definition: str
    is_jax_own: bool


class Callers:
    def __init__(self, start: Path) -> None:
        self._start = f"{start}{os.sep}"

    def line(self, frames: Iterable[tuple[str, int]] | None = None) -> str:
        """The innermost line of the user's own files, or else of a package that is no framework.

        `frames` are files and lines from the inside out, and are by default this thread's.
        """
        in_package = ""
        if frames is None:
            frames = ((frame.f_code.co_filename, number) for frame, number in _stack())
        for file, number in frames:
            owner, path = _origin(file)
            if owner == "user":
                return f"{path.removeprefix(self._start)}:{number}"
            if owner == "package" and not in_package:
                in_package = f"{path}:{number}"
        return in_package


def path_of_calls() -> str:
    """It is the same whenever the program comes the same way to the same place."""
    lines = [(_origin(frame.f_code.co_filename), number) for frame, number in _stack()]
    return " ".join(f"{path}:{number}" for (owner, path), number in lines if owner != "framework")


def jitted_function() -> Function | None:
    """jax's frames hold the function under the name `fun`. Other frameworks compile no function."""
    for frame, _ in _stack():
        if frame.f_code.co_filename.endswith("jax/_src/pjit.py") and "fun" in frame.f_locals:
            function = frame.f_locals["fun"]
            # A partial has the function as `func`, and a decorator's wrapper as `__wrapped__`.
            function = getattr(function, "func", function)
            code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
            path = _origin(code.co_filename)[1] if code else ""
            definition = f"{path}:{code.co_firstlineno}" if code else ""
            return Function(str(getattr(function, "__name__", "")), definition, path.startswith("jax/"))
    return None


def _stack() -> Iterator[tuple[FrameType, int]]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame, frame.f_lineno
        frame = frame.f_back


@cache
def _origin(path: str) -> tuple[str, str]:
    """Says whose file this is, and gives its short name."""
    if packages := _PACKAGES.match(path):
        inside = path[packages.end() :]
        return "framework" if _FRAMEWORKS.match(inside) else "package", inside
    if path.startswith((_SUITE, os.path.dirname(os.__file__), "<frozen")):
        return "framework", path
    return "user", path
