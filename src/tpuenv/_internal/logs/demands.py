"""What a report asks for: the install commands that were run, the bounds in messages, and the variables."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

MAX_KEPT = 200
_NAME = r"[A-Za-z][\w.-]{0,80}"
_BOUND = r"(?:[<>]=?|[=~!]=) ?\d[\w.*+]{0,60}"
_WANTED = rf"{_NAME}(?:\[[\w,-]{{0,40}}\])?{_BOUND}(?:,{_BOUND}){{0,9}}"
_COMMAND = re.compile(r"pip3? (?:-\S{1,20} )?install ((?:[^\n#;&|`\\]|\\\n){1,2000})")
_REMOVAL = re.compile(r"pip3? uninstall ([\w .-]{1,400})")
_DECLARED = re.compile(rf" (?:requires|has requirement|depends on) `?({_WANTED})")
_OWNER = re.compile(rf"({_NAME})(?:\[[\w,]{{0,40}}\])?(?:(?: |==)\d[\w.+]{{0,60}})?$")
_OF_JAX = re.compile(r"this version of jax requires version (>= ?\d[\d.]{0,20}\d)")
_SETTING = re.compile(r"""((?:PJRT|XLA|JAX|TPU)_[A-Z_]{1,60})(?:['"]\])? ?= ?['"]?([\w,.-]{1,200})""")


@dataclass(frozen=True)
class Command:
    """One `pip install`."""

    requirements: dict[str, Requirement]
    words: frozenset[str]


@dataclass
class Demands:
    commands: list[Command] = field(default_factory=list)
    """The last install commands, in their order."""
    removed: set[str] = field(default_factory=set)
    """What the last removal named."""
    bounds: set[tuple[str, Requirement]] = field(default_factory=set)
    """Each bound that a message states, after the package that has it."""
    variables: dict[str, str] = field(default_factory=dict)

    def read(self, text: str) -> None:
        self.commands = [*self.commands, *map(_command, _COMMAND.findall(text))][-MAX_KEPT:]
        for names in _REMOVAL.findall(text)[-1:]:
            self.removed = set(map(canonicalize_name, names.split()))
        for owner, line in _bounds(text):
            if (wanted := requirement(line)) and len(self.bounds) < MAX_KEPT:
                self.bounds.add((canonicalize_name(owner), wanted))
        for name, value in _SETTING.findall(text):
            if name in self.variables or len(self.variables) < MAX_KEPT:
                self.variables[name] = value


def requirement(text: str) -> Requirement | None:
    """Parses a requirement, and spells its name as an index does. Any other text gives None."""
    try:
        found = Requirement(text.rstrip(".,"))
    except InvalidRequirement:
        return None
    found.name = canonicalize_name(found.name)
    return found


def _command(arguments: str) -> Command:
    words = [word.strip("'\"") for word in arguments.split()]
    # An option's value may be joined to it, as in `--find-links=PAGE`.
    words += [part for word in words if word.startswith("--") for part in word.split("=", 1)]
    wanted = filter(None, map(requirement, words))
    return Command({one.name: one for one in wanted}, frozenset(words))


def _bounds(text: str) -> Iterator[tuple[str, str]]:
    for found in _DECLARED.finditer(text):
        if owner := _OWNER.search(text[max(0, found.start() - 150) : found.start()]):
            yield owner[1], found[1]
    for bound in _OF_JAX.findall(text):
        yield "jax", f"jaxlib{bound}"
