"""Every binary of the environment, with its owner and the libraries that it would load."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .elf import Elf, Unreadable
from .installed import Distribution
from .loader import Load, Loader
from .reach import Reach


@dataclass
class Subject:
    """A file that Python or a framework may open."""

    path: str
    owner: Distribution | None
    #: Its name as an extension module, if it has one.
    module: str = ""
    #: The framework whose libtpu it is, if any.
    framework: str = ""
    load: Load = field(default_factory=Load)
    unreadable: str = ""


class Survey:
    def __init__(
        self,
        loader: Loader,
        distributions: Sequence[Distribution],
        named: Sequence[str],
        runtimes: Mapping[str, str | None],
    ) -> None:
        self.loader, self.named = loader, named
        self._distributions = {each.key: each for each in distributions}
        self._reach = Reach(distributions, named)
        self._families: dict[Distribution, list[Distribution]] = {}
        self._owners: dict[str, Distribution] = {}
        self._offers: dict[str, list[tuple[Distribution, str]]] = {}
        self.subjects = [Subject(path, None, framework=name) for name, path in runtimes.items() if path]
        libtpus = {subject.path for subject in self.subjects}
        for owner in distributions:
            for path, module in owner.binaries.items():
                self._owners.setdefault(os.path.realpath(path), owner)
                if path not in libtpus:
                    self.subjects.append(Subject(path, owner, module))
                if file := loader.usable(path):
                    self._offers.setdefault(file.soname or os.path.basename(path), []).append((owner, path))
        for subject in self.subjects:
            try:
                subject.load = self._load(subject.path, subject.owner)
            except Unreadable as error:
                subject.unreadable = str(error)

    def owner(self, file: Elf) -> Distribution | None:
        return self._owners.get(file.path)

    def required_by(self, subject: Subject) -> list[str]:
        """Lists the modules whose import needs the file, outermost first. An optional file has none."""
        if subject.framework:
            return [subject.framework]
        return self._reach.chain(subject.module, subject.owner) if subject.module and subject.owner else []

    def may_preload(self, user: Distribution, provider: Distribution) -> bool:
        """Whether `user`'s Python code can be expected to have loaded `provider`'s libraries."""
        return provider in self._family(user) or self._reach.mentions(user, provider)

    def _family(self, owner: Distribution) -> list[Distribution]:
        """The distribution and its dependencies, at any depth."""
        if owner not in self._families:
            family = self._families[owner] = [owner]
            for member in family:
                found = (self._distributions.get(key) for key in member.requires)
                family.extend([each for each in found if each and each not in family])
        return self._families[owner]

    def _load(self, path: str, owner: Distribution | None) -> Load:
        """Loads a file. A library on no search path counts if an import or ctypes may have loaded it."""
        earlier: dict[str, Load] = {}
        while True:
            load = self.loader.load(path, earlier.values())
            offers = (offer for _, name in load.missing for offer in self._offered(name, owner))
            offer = next((each for each in offers if each != path and each not in earlier), None)
            if not offer:
                return load
            earlier[offer] = self.loader.load(offer, earlier.values())

    def _offered(self, name: str, user: Distribution | None) -> Iterator[str]:
        for provider, path in sorted(self._offers.get(name, ()), key=lambda offer: offer[0] is not user):
            if user and self.may_preload(user, provider):
                yield path
