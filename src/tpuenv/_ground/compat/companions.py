"""Which releases of the libraries that are built on jax suit a jax. `ci/companions.py` generates the table.

They declare a lowest jax and no highest, and jax removes names. So a release is taken to suit the jax of its
own time.
"""

import datetime
from collections.abc import Iterable
from functools import cache

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._ground.compat import releases
from tpuenv._ground.util import places

PATH = places.DATA / "companions.json"
NAMES = (
    *("chex", "clu", "distrax", "dm-haiku", "equinox", "flax", "jmp", "numpyro"),
    *("optax", "orbax-checkpoint", "rlax"),
)
_LASTS = datetime.timedelta(days=180)
"""jax keeps a deprecated name for three months or more, and libraries drop it soon after the notice."""
_LOOKS_BACK = datetime.timedelta(days=60)


class Companion(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    date: datetime.date
    python: str = ""
    jax: str = ""
    """The bounds that it declares."""
    uses: tuple[str, ...] = ()
    """The others of `NAMES` that it requires."""


@cache
def table() -> dict[str, dict[Version, Companion]]:
    raw = msgspec.json.decode(PATH.read_bytes(), type=dict[str, dict[str, Companion]])
    return {name: {Version(version): row for version, row in rows.items()} for name, rows in raw.items()}


def _time_of(jax: Version) -> tuple[datetime.date, datetime.date] | None:
    """Gives the day on which this jax came out, and the day on which the next one did."""
    known = releases.table()["jax"]
    own = releases.find("jax", jax)
    if own is None or own.date is None:
        return None
    later = [row.date for version, row in known.items() if version > jax and row.date and row.date > own.date]
    return own.date, min(later, default=datetime.date.max - _LOOKS_BACK)


def _allowing(name: str, jax: Version, python: Version | None) -> dict[Version, Companion]:
    """Gives the releases whose own metadata allows this jax and this Python."""
    return {
        version: row
        for version, row in table()[name].items()
        if jax in SpecifierSet(row.jax)
        and (python is None or f"{python.major}.{python.minor}.99" in SpecifierSet(row.python))
    }


def best(name: str, jax: Version, python: Version | None) -> Version | None:
    """Gives the newest release that came out before this jax's successor did."""
    if (time := _time_of(jax)) is None:
        return None
    return max((v for v, row in _allowing(name, jax, python).items() if row.date <= time[1]), default=None)


def likely(name: str, jax: Version, python: Version | None) -> list[Version]:
    """Lists the releases that are near enough in time to work with this jax, oldest first."""
    time, newest = _time_of(jax), best(name, jax, python)
    if time is None or newest is None:
        return []
    first, last = time[0] - _LASTS, time[1] + _LOOKS_BACK
    return sorted(
        {newest, *(v for v, row in _allowing(name, jax, python).items() if first <= row.date <= last)}
    )


def with_needs(names: Iterable[str], jax: Version, python: Version | None) -> list[str]:
    """Adds the companions that the best releases of these require."""
    found = list(dict.fromkeys(names))
    # The list grows as it is walked.
    for name in found:
        if version := best(name, jax, python):
            found += [other for other in table()[name][version].uses if other not in found]
    return found
