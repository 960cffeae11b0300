"""Imports the project's own packages from its folder, and what their builds generated from this one."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location


class _Finder:
    def __init__(self, places: dict[str, str]) -> None:
        self._places = places

    def find_spec(self, name: str, path: Sequence[str] | None = None, _: object = None) -> ModuleSpec | None:
        if name not in self._places:
            return None
        place, generated = self._places[name], os.path.join(os.path.dirname(__file__), *name.split("."))
        spec = PathFinder.find_spec(name, path)
        # A namespace package has no origin, and gives way to real code.
        if not (spec and spec.origin) and place:
            code = place if place.endswith(".py") else os.path.join(place, "__init__.py")
            if os.path.isfile(code):
                spec = spec_from_file_location(name, code)
        if place.endswith(".py"):
            return spec
        if spec is None:
            spec = ModuleSpec(name, None, is_package=True)
        ours = [folder for folder in (generated, place) if os.path.isdir(folder)]
        if spec.origin is None:
            others = [folder for folder in spec.submodule_search_locations or () if folder not in ours]
            spec.submodule_search_locations = [*ours, *others]
        elif os.path.realpath(os.path.dirname(spec.origin)) in map(os.path.realpath, ours):
            spec.submodule_search_locations = ours
        return spec


def add(places: dict[str, str]) -> None:
    """`places` has the project's file or folder for each dotted name."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(places))
