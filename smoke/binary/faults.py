"""Finds what would keep each binary from loading, and fails a check unless that binary is optional."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ..model.report import Evidence, NotPassed
from . import elf, numpy_abi
from .demangle import readable
from .elf import Elf, Symbol, Unreadable
from .survey import Subject, Survey

_PYTHON = "Python {}.{}".format(*sys.version_info)
_RUNTIMES = {"GLIBC": "glibc", "GLIBCXX": "libstdc++", "CXXABI": "libstdc++", "GCC": "libgcc"}
# A certificate carries the evidence, and one wrong pin can leave thousands of symbols unresolved.
_MOST_FILES, _MOST_NAMES, _MOST_SENTENCES = 100, 10, 3


@dataclass(frozen=True)
class Fault:
    subject: Subject
    message: str
    #: The libraries, versions or symbols concerned, exactly as the binaries spell them.
    lacks: tuple[str, ...] = ()
    #: Whether it counts even in a file that nothing is sure to import.
    always: bool = False


class Resolver:
    """Finds the undefined symbols that nothing would define."""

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


def libraries(survey: Survey) -> Iterator[Fault]:
    for subject in survey.subjects:
        who = _who(subject)
        if subject.unreadable:
            yield Fault(subject, f"{who} is damaged: {os.path.basename(subject.path)} {subject.unreadable}.")
        elif names := tuple(dict.fromkeys(name for _, name in subject.load.missing)):
            yield Fault(subject, f"{who} needs {_absent(names)}", names)


def symbols(survey: Survey, resolver: Resolver) -> Iterator[Fault]:
    for subject in survey.subjects:
        if fault := _versions(survey, subject):
            yield fault
        # A missing library's symbols would only repeat that it is missing.
        elif not subject.load.missing and (found := list(resolver.unresolved(subject))):
            file, first = found[0]
            names = tuple(dict.fromkeys(symbol.name.decode(errors="replace") for _, symbol in found))
            more = f" ({len(names)} symbols are missing in all)" if len(names) > 1 else ""
            lacks = _who_lacks(survey, subject, file, first)
            message = f"{_who(subject)} needs symbol {readable(names[0])}, which {lacks}{more}."
            yield Fault(subject, message, names)


def numpy_builds(survey: Survey) -> dict[Elf, int]:
    files = dict.fromkeys(file for subject in survey.subjects for file in subject.load.links)
    return {file: major for file in files if survey.owner(file) and (major := numpy_abi.built_for(file))}


def numpy(survey: Survey, builds: dict[Elf, int], installed: str) -> Iterator[Fault]:
    ported = {survey.owner(file) for file, major in builds.items() if major == 2}
    for subject in survey.subjects:
        old = next((file for file in subject.load.links if builds.get(file) == 1), None)
        if old and (owner := survey.owner(old)):
            message = (
                f"{owner.label} was built for NumPy 1 and cannot use numpy {installed}. "
                f'Upgrade {owner.key}, or require "numpy<2".'
            )
            # This counts even where nothing is sure to import the file. scipy, for one, imports its modules
            # on demand, and none of them would work.
            yield Fault(subject, message, always=owner.key in survey.named and owner not in ported)


def _who(subject: Subject) -> str:
    return subject.owner.label if subject.owner else f"{subject.framework}'s libtpu"


def _absent(names: tuple[str, ...]) -> str:
    if python := next((name for name in names if name.startswith("libpython")), None):
        if re.match(r"libpython{}\.{}\D".format(*sys.version_info), python):
            return f"{python}, which is not on the loader's path. Use a Python that ships its shared library."
        return f"{python}, but this is {_PYTHON}."
    listed, several = ", ".join(names), len(names) > 1
    return (
        f"{listed}, which the loader cannot find. "
        f"Add the {'packages that hold them' if several else 'package that holds it'} to `system-packages`."
    )


def _versions(survey: Survey, subject: Subject) -> Fault | None:
    absent = [
        (version, library)
        for file, links in subject.load.links.items()
        for name, version in file.needed_versions
        # The loader only warns about a library that has no versions at all.
        if (library := links.get(name)) and library.versions and version not in library.versions
    ]
    if not absent:
        return None
    version, library = max(absent, key=lambda entry: _numbers(entry[0]))
    family = version.rpartition("_")[0]
    offered = [each for each in library.versions if each.rpartition("_")[0] == family and _numbers(each)]
    newest = max(offered, key=_numbers, default="")
    if family in _RUNTIMES and newest and _numbers(version) > _numbers(newest):
        need = f"a newer {_RUNTIMES[family]}: it asks for {version}, and {library.path} stops at {newest}"
    else:
        need = f"symbol version {version}, which {_provider(survey, library)} lacks"
    return Fault(subject, f"{_who(subject)} needs {need}.", tuple(sorted({name for name, _ in absent})))


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version.rpartition("_")[2])]


def _who_lacks(survey: Survey, subject: Subject, file: Elf, symbol: Symbol) -> str:
    """Only a versioned symbol records where it came from; for others, name the likely source."""
    links = subject.load.links[file]
    if symbol.library in links:
        return f"{_provider(survey, links[symbol.library])} lacks"
    if symbol.name.startswith((b"Py", b"_Py")):
        return f"{_PYTHON} lacks"
    owners = dict.fromkeys(map(survey.owner, links.values()))
    others = [owner.label for owner in owners if owner and owner is not survey.owner(file)]
    if not others:
        return "none of its libraries defines"
    return f"{' and '.join(others)} {'lacks' if len(others) == 1 else 'lack'}"


def _provider(survey: Survey, library: Elf) -> str:
    owner = survey.owner(library)
    return owner.label if owner else library.path


def judge(survey: Survey, faults: Iterable[Fault]) -> Evidence:
    """Return the evidence, or end the check if a file that is required would not load."""
    errors, optional = [], []
    sentences: dict[object, str] = {}
    for fault in faults:
        subject = fault.subject
        entry: Evidence = {"file": subject.path, "lacks": list(fault.lacks[:_MOST_NAMES])}
        entry["distribution"] = subject.owner.label if subject.owner else None
        chain = [] if fault.always else survey.required_by(subject)
        if chain or fault.always:
            errors.append({**entry, "message": fault.message, "required_by": chain})
            sentences.setdefault(subject.owner or subject.framework, fault.message)
        else:
            optional.append({**entry, "unreadable": subject.unreadable} if subject.unreadable else entry)
    evidence = {"optional": optional[:_MOST_FILES], "optional_count": len(optional)}
    if errors:
        distinct = list(dict.fromkeys(sentences.values()))
        message = " ".join(distinct[:_MOST_SENTENCES])
        if len(distinct) > _MOST_SENTENCES:
            message += f" {len(distinct) - _MOST_SENTENCES} more are in the evidence."
        raise NotPassed(message, "failed", errors=errors[:_MOST_FILES], **evidence)
    return evidence
