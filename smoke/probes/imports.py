"""Imports a distribution's modules, or several frameworks in a given order."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from ..model.spec import normalise
from . import load, note
from .modules import files_of, own_modules, parts, public_modules


def distribution(name: str, is_own: bool = False) -> dict[str, Any]:
    note(doing=f"looking for {name}")
    installed = _find(name)
    modules = own_modules(installed) if is_own else public_modules(installed)
    found = _import(modules)
    lacking = {}
    for part in (part for module in modules for part in parts(module, installed)):
        try:
            _import([part])
            found["modules"] = [*found["modules"], part]
        except ModuleNotFoundError as error:
            # A part may need an optional package. A module that is gone from an installed one is a mismatch.
            package = (error.name or "").partition(".")[0]
            if not package or find_spec(package):
                raise
            lacking[part] = package
    shadowed = list(_shadowed(modules, installed)) if is_own else []
    return {"version": installed.version, "shadowed": shadowed, "lacking": lacking, **found}


def _shadowed(modules: list[str], installed: metadata.Distribution) -> Iterator[str]:
    """Names each module that was found elsewhere, as one with the name of a standard module is."""
    owned = {os.path.realpath(str(installed.locate_file(path))) for path in files_of(installed).values()}
    for module in modules:
        # A module may put another object in its own place, and that may not say where it is from.
        origin = getattr(getattr(sys.modules.get(module), "__spec__", None), "origin", "")
        if origin != "" and os.path.realpath(str(origin)) not in owned:
            yield f"{module} (it is {origin or 'a bare folder'})"


def in_order(modules: list[str]) -> dict[str, Any]:
    found = _import(modules)
    # Both frameworks obey TPU_LIBRARY_PATH, and importing the `libtpu` package, as jax does, sets it.
    shared = os.environ.get("TPU_LIBRARY_PATH")
    chosen = {"jax": shared, "torch_xla": shared or os.environ.get("PTXLA_TPU_LIBRARY_PATH")}
    return {**found, "libtpu": {name: path for name, path in chosen.items() if name in modules}}


def _find(name: str) -> metadata.Distribution:
    # Python 3.9 does not normalise the dots in a folder such as `ruamel.yaml-0.18.dist-info`.
    try:
        return metadata.distribution(name)
    except metadata.PackageNotFoundError:
        for candidate in metadata.distributions():
            if normalise(str(candidate.metadata["Name"])) == name:
                return candidate
        raise


def _import(modules: list[str]) -> dict[str, Any]:
    seconds = {}
    for module in modules:
        note(doing=f"importing {module}")
        start = time.monotonic()
        load(module)
        seconds[module] = round(time.monotonic() - start, 2)
    return {"modules": modules, "seconds": seconds}
