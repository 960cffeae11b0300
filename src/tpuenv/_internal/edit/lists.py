"""What the lists of requirements that can be edited have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from packaging.requirements import Requirement

from tpuenv._internal.model.target import parse_requirement
from tpuenv.errors import InputError


@dataclass(frozen=True)
class Item:
    """One requirement in a list."""

    position: int
    text: str
    """The requirement as the file spells it."""
    requirement: Requirement


class Editable(Protocol):
    """A list of requirements in a file. Each method takes the file's text, and an edit gives the new text."""

    @property
    def path(self) -> Path: ...

    @property
    def extra(self) -> str:
        """The extra or the group that it is. It is empty for a file's main list."""

    def items(self, text: str) -> list[Item]: ...

    def append(self, text: str, line: str) -> str: ...

    def replace(self, text: str, item: Item, line: str) -> str: ...

    def delete(self, text: str, item: Item) -> str: ...


def parsed(position: int, text: object) -> list[Item]:
    """Gives the item, or nothing for an option, a bare address or whatever else is no plain requirement."""
    try:
        return [Item(position, text, parse_requirement(text))] if isinstance(text, str) else []
    except InputError:
        return []
