"""Markers, as the set of Pythons for which each holds in an image.

A project is read before its target's Python is chosen, and nothing else about an image varies.
"""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from functools import lru_cache

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from tpuenv._internal.model import markers
from tpuenv._internal.requirements.declared import PYTHONS, Line

Pythons = frozenset[str]
EVERY: Pythons = frozenset(PYTHONS)


def environment(python: str) -> dict[str, str]:
    """`python` is a minor release, of which an image has the latest patch."""
    return markers.environment(f"{python}.99")


@lru_cache(maxsize=1024)
def pythons(marker: Marker | str | None) -> Pythons:
    if not marker:
        return EVERY
    parsed = Marker(str(marker))
    return frozenset(python for python in PYTHONS if parsed.evaluate(environment(python) | {"extra": ""}))


def allowed_by(requires_python: str) -> Pythons:
    return frozenset(python for python in PYTHONS if f"{python}.99" in SpecifierSet(requires_python))


def settled(marker: str, extras: Collection[str]) -> Pythons:
    """Also decides the tests of `extra`. uv and Poetry compare that with several extras at once."""
    if "extra" not in marker:
        return pythons(marker)
    from poetry.core.version.markers import parse_marker

    parsed = parse_marker(str(Marker(marker)))
    return frozenset(x for x in PYTHONS if parsed.validate({**environment(x), "extra": set(extras)}))


def marker_for(chosen: Pythons) -> str:
    """Writes the marker for at least one Python. A later Python than we know goes with the newest."""
    if PYTHONS[-1] in chosen:
        return " and ".join(f"python_version != '{python}'" for python in PYTHONS if python not in chosen)
    return " or ".join(f"python_version == '{python}'" for python in PYTHONS if python in chosen)


def marked(text: str, *conditions: str) -> str:
    """Adds the markers that aren't empty to a requirement which has none."""
    joined = " and ".join(f"({marker})" for marker in conditions if marker.strip())
    return f"{text} ; {joined}" if joined else text


def limited(line: Line, allowed: Pythons, extras: Collection[str] = ()) -> list[Line]:
    """Gives the line for these Pythons alone, or nothing if it then holds for none."""
    marker = str(line.requirement.marker or "")
    if allowed == EVERY and "extra" not in marker:
        return [line]
    if not (left := settled(marker, extras) & allowed):
        return []
    requirement = copy(line.requirement)
    requirement.marker = None if left == EVERY else Marker(marker_for(left))
    return [replace(line, requirement=requirement)]
