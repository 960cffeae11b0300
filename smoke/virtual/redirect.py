"""Showing the made-up chips to Python code, where they can't be mounted over the machine's own files."""

from __future__ import annotations

import builtins
import functools
import glob
import io
import os
import pathlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .chips import BUS

_MOVED = (BUS, "/dev/vfio", "/dev/accel")


def install(root: Path) -> None:
    """From now on, this process finds the chips' paths below `root`."""

    def is_moved(path: Any) -> bool:
        return isinstance(path, (str, os.PathLike)) and str(path).startswith(_MOVED)

    def moving(function: Callable[..., Any]) -> Any:
        def moved(*arguments: Any, **options: Any) -> Any:
            if arguments and is_moved(arguments[0]):
                arguments = (f"{root}{arguments[0]}", *arguments[1:])
            return function(*arguments, **options)

        return _in_place_of(function, moved)

    def showing_nodes(list_folder: Callable[..., Any]) -> Any:
        def listed(path: Any = ".") -> Any:
            if str(path).rstrip("/") != "/dev":
                return list_folder(path)
            others = [one for one in list_folder(path) if not is_moved(f"/dev/{getattr(one, 'name', one)}")]
            return _Listing([*others, *list_folder(root / "dev")])

        return _in_place_of(list_folder, listed)

    originals = {name: getattr(os, name) for name in ("listdir", "lstat", "readlink", "scandir", "stat")}
    for name, function in originals.items():
        setattr(os, name, moving(showing_nodes(function) if name.endswith("dir") else function))
    builtins.open = io.open = moving(io.open)
    # Depending on Python's release, pathlib took its own references to those functions as it was imported.
    for holder in (getattr(glob, "_StringGlobber", None), getattr(pathlib, "_NormalAccessor", None)):
        for name, function in originals.items():
            if getattr(holder, name, None) is function:
                setattr(holder, name, staticmethod(getattr(os, name)))


def _in_place_of(function: Callable[..., Any], replacement: Callable[..., Any]) -> Any:
    # Unlike a function, and like what it replaces, a partial doesn't become a method in a class.
    wrapper = functools.update_wrapper(functools.partial(replacement), function)
    for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if function in abilities:
            abilities.add(wrapper)
    return wrapper


class _Listing(list[Any]):
    """It stands for what `listdir` gives, and for what `scandir` does."""

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        pass
