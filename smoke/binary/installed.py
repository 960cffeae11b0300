"""The installed distributions: their binaries, their Python sources and what they depend on."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib import machinery, metadata

from ..model.spec import normalise
from ..probes.modules import public_modules

_BINARY = re.compile(r"\.so(\.\d+)*$")


class Distribution:
    def __init__(self, key: str, found: metadata.Distribution) -> None:
        self.key, self._found = key, found
        self.folder = os.path.abspath(str(found.locate_file("")))

    @cached_property
    def label(self) -> str:
        """Gives the name as people write it, with the version. torch_xla's metadata says `torch-xla`."""
        name = "torch_xla" if self.key == "torch-xla" else self._found.metadata["Name"]
        return f"{name} {self._found.version}"

    @cached_property
    def requires(self) -> frozenset[str]:
        """Lists the dependencies, with those of extras: jax long declared jaxlib only in an extra."""
        names = (re.match(r"[\w.-]+", line) for line in self._found.requires or ())
        return frozenset(normalise(name[0]) for name in names if name)

    @cached_property
    def public(self) -> list[str]:
        return public_modules(self._found)

    @cached_property
    def binaries(self) -> dict[str, str]:
        """Each shared object's path, with the name that it could be imported by, if any."""
        return {
            os.path.normpath(os.path.join(self.folder, file)): _module(file, machinery.EXTENSION_SUFFIXES)
            for file in self._files(".so")
            if _BINARY.search(file)
        }

    def sources(self) -> Iterator[tuple[str, str]]:
        """The name and path of each module that is written in Python."""
        for file in self._files(".py,"):
            if module := _module(file, [".py"]):
                yield module, os.path.join(self.folder, file)

    def _files(self, holding: str) -> list[str]:
        # `metadata.Distribution.files` makes an object for each file and stats it, which takes seconds.
        lines = (self._found.read_text("RECORD") or "").splitlines()
        return [row[0] for row in csv.reader(line for line in lines if holding in line)]


def find(names: Iterable[str]) -> Iterator[Distribution]:
    """Finds the distributions. A missing one is left out, since its import check reports it."""
    for name in names:
        try:
            yield Distribution(name, metadata.distribution(name))
        except metadata.PackageNotFoundError:
            continue


def _module(file: str, suffixes: list[str]) -> str:
    stem, dot, suffix = file.partition(".")
    parts = stem.removesuffix("/__init__").split("/")
    return ".".join(parts) if dot + suffix in suffixes and all(map(str.isidentifier, parts)) else ""
