"""The known messages and their causes, from `data/symptoms/` and `data/signs.toml`."""

import re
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
    """Gives every symptom by name. A sign, from `signs.toml`, is a symptom with no cause."""
    signs = tomli.loads((places.DATA / "signs.toml").read_text(encoding="utf-8"))
    found = {name: Symptom(tuple(patterns)) for name, patterns in signs.items()}
    for path in sorted(places.DATA.glob("symptoms/*.toml")):
        found |= msgspec.convert(tomli.loads(path.read_text(encoding="utf-8")), dict[str, Symptom])
    return found


@cache
def patterns(name: str) -> list[re.Pattern[str]]:
    symptom = table()[name]
    return [re.compile(pattern, re.IGNORECASE if symptom.vague else 0) for pattern in symptom.match]


def search(name: str, text: str) -> re.Match[str] | None:
    return next((found for pattern in patterns(name) if (found := pattern.search(text))), None)
