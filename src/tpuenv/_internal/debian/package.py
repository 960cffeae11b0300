"""A Debian package as the solver sees it: what it needs, provides and can't stand."""

import operator
from dataclasses import dataclass
from typing import TypeAlias

from debian.deb822 import Deb822, PkgRelation
from debian.debian_support import version_compare

from tpuenv._internal.model.manifest import Deb

_OPERATORS = {"<<": operator.lt, "<=": operator.le, "=": operator.eq, ">=": operator.ge, ">>": operator.gt}


@dataclass(frozen=True)
class Relation:
    name: str
    comparison: str = ""
    version: str = ""

    def allows(self, version: str) -> bool:
        """An empty version is that of a bare Provides, which meets only a bare relation."""
        if not self.comparison:
            return True
        return bool(version) and bool(_OPERATORS[self.comparison](version_compare(version, self.version), 0))

    def __str__(self) -> str:
        return f"{self.name} ({self.comparison} {self.version})" if self.comparison else self.name


Alternatives: TypeAlias = tuple[Relation, ...]


def relations(text: str) -> tuple[Alternatives, ...]:
    """Parses a field such as Depends. What it says of another architecture is dropped."""
    if not text.strip():
        return ()
    found = []
    for group in PkgRelation.parse_relations(text):
        alternatives = []
        for item in group:
            if item["archqual"] not in (None, "any", "native", "amd64"):
                continue
            comparison, version = item["version"] or ("", "")
            if comparison and comparison not in _OPERATORS:
                raise ValueError(f"unknown comparison in {text!r}")
            alternatives.append(Relation(item["name"], comparison, version))
        if alternatives:
            found.append(tuple(alternatives))
    return tuple(found)


@dataclass(frozen=True, eq=False)
class Package:
    pin: Deb
    priority: str
    depends: tuple[Alternatives, ...]
    conflicts: tuple[Relation, ...]
    """This includes Breaks, which means the same where nothing is upgraded in place."""
    provides: tuple[Relation, ...]

    @classmethod
    def of(cls, pin: Deb, control: Deb822) -> "Package":
        def groups(*fields: str) -> tuple[Alternatives, ...]:
            return tuple(group for field in fields for group in relations(control.get(field, "")))

        return cls(
            pin,
            control.get("Priority", "optional"),
            groups("Pre-Depends", "Depends"),
            tuple(group[0] for group in groups("Conflicts", "Breaks")),
            tuple(group[0] for group in groups("Provides")),
        )

    @property
    def name(self) -> str:
        return self.pin.name

    @property
    def names(self) -> list[str]:
        return [self.name, *(provided.name for provided in self.provides)]

    def meets(self, relation: Relation) -> bool:
        if relation.name == self.name and relation.allows(self.pin.version):
            return True
        return any(item.name == relation.name and relation.allows(item.version) for item in self.provides)

    def __str__(self) -> str:
        return f"{self.name} {self.pin.version}"
