"""What a package's files list, whichever tool's tables they use."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from packaging.utils import canonicalize_name

from tpuenv._internal.requirements import requirements_file
from tpuenv._internal.utils import files

T = TypeVar("T")
Table = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    text: str
    """A requirement, or `-r` and a file of them."""
    index: str = ""
    """The project's name for the only index that the package may come from."""
    other_ranges: tuple[str, ...] = ()
    fault: str = ""
    """Why the entry can't be read, with what to write instead."""

    @property
    def name(self) -> str:
        return canonicalize_name(re.split(r"[^\w.-]", self.text)[0])

    @property
    def place(self) -> str:
        """The address or the path, in an entry like `NAME @ PLACE`."""
        found = re.match(r"[\w.-]+\s*(?:\[[^\]]*\])?\s*@\s*(\S+)", self.text)
        return found[1] if found else ""

    @property
    def marker(self) -> str:
        return self.text.partition(" ;" if self.place else ";")[2].strip()


@dataclass
class Listed:
    path: Path
    """The file that has the dependencies."""
    name: str = ""
    requires_python: str = ""
    dependencies: list[Entry] = field(default_factory=list)
    extras: dict[str, list[Entry]] = field(default_factory=dict)
    groups: dict[str, list[Entry]] = field(default_factory=dict)
    has_hidden_extras: bool = False
    """Whether only a build would tell which extras it has."""
    notes: list[str] = field(default_factory=list)


def load(path: Path) -> Table:
    """Reads a `pyproject.toml` or a `uv.toml`. One that is absent is empty."""
    return files.read_toml(path, requirements_file.MAX_CHARACTERS) if path.exists() else {}


def by_name(table: Mapping[str, T]) -> dict[str, T]:
    return {canonicalize_name(name): value for name, value in table.items()}


def entries(texts: Iterable[str]) -> list[Entry]:
    if isinstance(texts, str | dict):
        raise TypeError("a list of requirements is not a list")
    return [Entry(text.strip()) for text in texts]


def tables(value: Any) -> list[Table]:
    """Poetry's dependency and uv's source are each a table or a list of them. Poetry's may be a version."""
    values = value if isinstance(value, list) else [value]
    return [{"version": one} if isinstance(one, str) else one for one in values]
