"""What each release of the TPU stack declares. `ci/releases.py` generates the table from package metadata."""

import datetime
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tpuenv._internal.utils import places

T = TypeVar("T")
PATH = places.DATA / "releases.json"
FRAMEWORKS = ("jax", "torch-xla")
LIBTPU = "libtpu"
LIBTPUS = (LIBTPU, "libtpu-nightly")
STACK = ("jax", "jaxlib", "libtpu", "libtpu-nightly", "torch", "torch-xla", "torchvision", "torchaudio")


class Release(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    date: datetime.date | None = None
    python: str = ""
    """Its Requires-Python."""
    wheels: tuple[str, ...] = ()
    """The Python releases that it has a Linux x86-64 wheel for; none when one wheel serves all."""
    needs: dict[str, str] = {}
    """What it requires of the rest of the stack."""
    tpu: dict[str, str] = {}
    """What its `tpu` extra adds."""


def load(path: Path, shape: type[T]) -> T:
    """Reads a table in which each `Version` and `SpecifierSet` is stored as its text."""
    return msgspec.json.decode(path.read_bytes(), type=shape, dec_hook=lambda kind, text: kind(text))


@cache
def table() -> dict[str, dict[Version, Release]]:
    return load(PATH, dict[str, dict[Version, Release]])


def find(package: str, version: Version) -> Release | None:
    return table().get(package, {}).get(Version(version.public))


def from_metadata(metadata: bytes) -> Release:
    from packaging.metadata import parse_email

    fields, _ = parse_email(metadata)
    return from_requirements(fields.get("requires_dist", []), fields.get("requires_python", ""))


def from_requirements(lines: Iterable[str], python: str) -> Release:
    needs: dict[str, str] = {}
    tpu: dict[str, str] = {}
    for requirement in map(Requirement, lines):
        name, marker = canonicalize_name(requirement.name), requirement.marker
        if marker is None or "extra" not in str(marker) or marker.evaluate({"extra": "minimum-jaxlib"}):
            if name in STACK and (marker is None or name not in needs):
                # `minimum-jaxlib==X` is how old releases state a lower bound.
                bound = str(requirement.specifier)
                needs[name] = bound.replace("==", ">=") if "extra" in str(marker) else bound
        elif marker.evaluate({"extra": "tpu"}) and "cleanup" not in str(requirement.specifier):
            # The "cleanup" nightly is an empty wheel that only uninstalls an older one.
            tpu[name] = str(requirement.specifier)
    return Release(python=python, needs=needs, tpu=tpu)
