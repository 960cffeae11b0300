"""The rules that package metadata omits. Each says what one release needs of one other package."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import tomli
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import releases
from tpuenv._internal.compat.releases import FRAMEWORKS, LIBTPUS, Release
from tpuenv._internal.utils import places
from tpuenv._internal.utils.ui import display

Versions = Mapping[str, Version]
Lookup = Callable[[str, Version], Release | None]


@dataclass(frozen=True)
class Rule:
    package: str
    version: Version
    other: str
    allowed: SpecifierSet | None
    """The releases of `other` that will do. None means that it may not be installed at all."""
    why: str
    kind: str = "version-skew"
    required: bool = False
    """`other` has to be installed as well."""
    instead: str = ""

    def accepts(self, version: Version) -> bool:
        return self.allowed is not None and self.allowed.contains(Version(version.public), prereleases=True)

    def broken(self, versions: Versions) -> bool:
        return self.other in versions and not self.accepts(versions[self.other])

    @property
    def wanted(self) -> str:
        return f"{self.other}{self.allowed}"

    def __str__(self) -> str:
        subject, other = f"{display(self.package)} {self.version}", display(self.other)
        if self.allowed is None:
            return f"{subject} can't be used with {other} ({self.why})"
        return f"{subject} needs {other}{self.allowed} ({self.why})"


def _exact(bounds: str) -> SpecifierSet:
    """Parses bounds, and writes a range of one release, like `<=1,>=1`, as `==1`."""
    specifier = SpecifierSet(bounds)
    ends = {part.version for part in specifier}
    if len(ends) == 1 and {part.operator for part in specifier} == {"<=", ">="}:
        return SpecifierSet(f"=={ends.pop()}")
    return specifier


def runtime(package: str, version: Version, lookup: Lookup = releases.find) -> Requirement | None:
    """The libtpu that a release of jax or torch_xla was released with."""
    release = lookup(package, version)
    for name in LIBTPUS:
        if release and name in release.tpu:
            return Requirement(f"{name}{_exact(release.tpu[name])}")
    return None


def _runtime_rules(package: str, version: Version, lookup: Lookup) -> Iterator[Rule]:
    if wanted := runtime(package, version, lookup):
        why = "the TPU runtime that it was released with"
        allowed = wanted.specifier
        if package == "torch-xla" and re.fullmatch(r"libtpu==\d+\.\d+\.\d+", str(wanted)):
            # libtpu's patch releases came later, for more Pythons; torch_xla was never released again.
            allowed = SpecifierSet(f"{allowed}.*")
        yield Rule(package, version, wanted.name, allowed, why, required=wanted.name == "libtpu")
        for name in set(LIBTPUS) - {wanted.name}:
            yield Rule(package, version, name, None, f"it was released with {wanted}", instead=str(wanted))


def _torch_rules(package: str, version: Version) -> Iterator[Rule]:
    major, minor = version.major, version.minor
    if package == "torch-xla":
        why = "it was compiled against that release"
        yield Rule(package, version, "torch", SpecifierSet(f"=={major}.{minor}.*"), why, required=True)
    elif package == "torch" and major in (1, 2):
        why = "they are built together"
        # torchvision kept counting when torch went from 1.13 to 2.0.
        vision = minor + (15 if major == 2 else 1)
        yield Rule(package, version, "torchvision", SpecifierSet(f"==0.{vision}.*"), why)
        # From 2.11, torchaudio uses torch's stable ABI.
        if major == 2 and minor < 11:
            yield Rule(package, version, "torchaudio", SpecifierSet(f"==2.{minor}.*"), why)


@cache
def _data() -> dict[str, Any]:
    return tomli.loads((places.DATA / "rules.toml").read_text(encoding="utf-8"))


@cache
def _listed() -> list[tuple[Requirement, dict[str, str]]]:
    return [(Requirement(row["when"]), row) for row in _data()["rule"]]


def workloads() -> dict[str, dict[Requirement, str]]:
    """What each workload needs, and why."""
    return {
        name: {Requirement(line): why for line, why in needs.items()}
        for name, needs in _data()["workloads"].items()
    }


def asks_for_pallas(requirement: Requirement) -> bool:
    return requirement.name == "torch-xla" and "pallas" in requirement.extras


def with_pallas() -> list[Version]:
    """Lists the releases of torch_xla whose extra `pallas` an index can meet."""
    return [Version(release) for release in _data()["pallas"]]


def kernel_jaxes(torch_xla: Version) -> list[Version]:
    """Lists the jaxes that can lower a torch_xla's Pallas kernels. Its extra `pallas` names the first."""
    return [Version(jax) for jax in _data()["pallas"].get(torch_xla.public, ())]


def is_pallas_pair(versions: Versions) -> bool:
    """Says whether jax is the one that torch_xla's extra `pallas` names. Both then use torch_xla's libtpu."""
    return "torch-xla" in versions and versions.get("jax") in kernel_jaxes(versions["torch-xla"])[:1]


def of_release(
    package: str, version: Version, lookup: Lookup = releases.find, *, own_runtime: bool = False
) -> Iterator[Rule]:
    """Gives every rule that one release brings.

    `own_runtime` says that torch_xla has a libtpu in its own folder, so the installed one is jax's.
    """
    if package == "jax" and (release := lookup(package, version)) and "jaxlib" in release.tpu:
        why = "the jaxlib that it was released with"
        yield Rule(package, version, "jaxlib", _exact(release.tpu["jaxlib"]), why, required=True)
    if package in FRAMEWORKS and not (own_runtime and package == "torch-xla"):
        yield from _runtime_rules(package, version, lookup)
    yield from _torch_rules(package, version)
    for when, row in _listed():
        if when.name == package and when.specifier.contains(version, prereleases=True):
            other = Requirement(row.get("needs") or row["forbids"])
            allowed = other.specifier if "needs" in row else None
            yield Rule(
                package, version, other.name, allowed, row["why"], row["kind"], instead=row.get("instead", "")
            )


def of_environment(
    versions: Versions, lookup: Lookup = releases.find, *, own_runtime: bool = False
) -> list[Rule]:
    """Every rule that these versions bring, the frameworks' first."""
    order = sorted(versions, key=lambda name: (name not in FRAMEWORKS, name))
    shares = is_pallas_pair(versions)
    if shares and own_runtime:
        # An environment may still give each of the pair the libtpu that it was released with.
        of_torch_xla = _runtime_rules("torch-xla", versions["torch-xla"], lookup)
        shares = not any(rule.broken(versions) for rule in of_torch_xla)
    return [
        rule
        for name in order
        for rule in of_release(name, versions[name], lookup, own_runtime=own_runtime and not shares)
        if not (shares and name == "jax" and rule.other in LIBTPUS)
    ]
