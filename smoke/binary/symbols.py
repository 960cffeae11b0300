"""Which undefined symbols nothing would define."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import suppress

from . import elf
from .elf import Elf, Symbol, Unreadable
from .survey import Subject, Survey


class Resolver:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        process = survey.loader.process.links
        files = dict.fromkeys(file for subject in survey.subjects for file in subject.load.links)
        wanted = {symbol.name for file in files for symbol in file.undefined}
        self.count = len(wanted)
        self._definitions: dict[bytes, list[tuple[Elf, str]]] = {}
        for file in {**process, **files}:
            # A file whose exported names are corrupt defines nothing.
            with suppress(Unreadable):
                for symbol in elf.exports(file.path, wanted):
                    self._definitions.setdefault(symbol.name, []).append((file, symbol.version))
        self._left: dict[tuple[Elf, ...], list[Symbol]] = {}

    def unresolved(self, subject: Subject) -> Iterator[tuple[Elf, Symbol]]:
        """Python opens modules with RTLD_NOW, so every symbol of every library counts."""
        for file, links in subject.load.links.items():
            if file not in self._survey.loader.process.links:
                for symbol in self._not_nearby(file, *links.values()):
                    if not self._defined(symbol, subject.load.links) and not self._preloaded(symbol, subject):
                        yield file, symbol

    def _not_nearby(self, file: Elf, *libraries: Elf) -> list[Symbol]:
        """Lists what a file's direct libraries don't define. It is cached, as many modules share a file."""
        key = (file, *libraries)
        if key not in self._left:
            scope = {*self._survey.loader.process.links, *libraries}
            self._left[key] = [symbol for symbol in file.undefined if not self._defined(symbol, scope)]
        return self._left[key]

    def _defined(self, symbol: Symbol, scope: Container[Elf]) -> bool:
        return any(file in scope for file in self._definers(symbol))

    def _preloaded(self, symbol: Symbol, subject: Subject) -> bool:
        """A package may open a library with RTLD_GLOBAL first, in place of linking to it."""
        survey, user = self._survey, subject.owner
        definers = set(self._definers(symbol))
        if not user or not definers:
            return False
        owners = (other.owner for other in survey.subjects if not definers.isdisjoint(other.load.links))
        return any(owner and survey.may_preload(user, owner) for owner in owners)

    def _definers(self, symbol: Symbol) -> Iterator[Elf]:
        for file, version in self._definitions.get(symbol.name, ()):
            if version == symbol.version or not (version and symbol.version):
                yield file
