"""The known messages and their causes, from `data/symptoms/` and `data/signs.toml`."""

import re
from collections.abc import Iterable
from functools import cache

import msgspec
import tomli

from tpuenv._internal.utils import places


class Cause(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: str
    score: int
    cause: str
    fix: str
    check: str = ""
    packages: tuple[str, ...] = ()
    given: dict[str, int] = msgspec.field(name="if", default_factory=dict)
    last_resort: bool = False
    """It counts only when nothing else explains the failure."""


class Symptom(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    match: tuple[str, ...] = ()
    causes: tuple[Cause, ...] = ()
    harmless: str = ""
    vague: bool = False
    """It is tried last, and on error lines alone."""


@cache
def table() -> dict[str, Symptom]:
    """Signs are symptoms with no cause."""
    signs = tomli.loads((places.DATA / "signs.toml").read_text(encoding="utf-8"))
    found = {name: Symptom(tuple(patterns)) for name, patterns in signs.items()}
    for path in sorted(places.DATA.glob("symptoms/*.toml")):
        found |= msgspec.convert(tomli.loads(path.read_text(encoding="utf-8")), dict[str, Symptom])
    return found


@cache
def patterns(name: str) -> list[re.Pattern[str]]:
    return [
        re.compile(pattern, re.IGNORECASE if table()[name].vague else 0) for pattern in table()[name].match
    ]


def search(name: str, text: str) -> re.Match[str] | None:
    found: Iterable[re.Match[str] | None] = (pattern.search(text) for pattern in patterns(name))
    return next(filter(None, found), None)
