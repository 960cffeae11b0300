"""The indexes that a project's settings name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.requirements import addresses, conditions
from tpuenv._internal.requirements.declared import Binding, Dependencies
from tpuenv._internal.requirements.projects.listed import Table
from tpuenv.errors import InputError


@dataclass(frozen=True)
class Index:
    url: str
    name: str = ""
    is_explicit: bool = False
    """Whether it is asked only for the packages that name it."""
    is_flat: bool = False
    """Whether it is one page of links to files."""
    replaces_pypi: bool = False


def of_pdm(settings: Table) -> list[Index]:
    """Lists PDM's sources, of which one named `pypi` replaces PyPI."""
    return [
        Index(one["url"], is_flat=one.get("type") == "find_links", replaces_pypi=one.get("name") == "pypi")
        for one in settings.get("source", ())
    ]


def _address(index: Index, origin: Path, declared: Dependencies) -> str:
    """Gives the address for the target. It is empty for an index that is refused."""
    if addresses.is_remote(index.url):
        return declared.address(index.url)
    reason = "A folder of packages can't be locked: name each of its wheels by its path."
    declared.refuse(str(origin), f"--find-links {index.url}", reason)
    return ""


def search(indexes: Sequence[Index], origin: Path, declared: Dependencies) -> str:
    """Adds the indexes that are asked for any package. It gives one that replaces PyPI, if any does."""
    replacing = ""
    for index in indexes:
        if not index.is_explicit and (address := _address(index, origin, declared)):
            (declared.links if index.is_flat else declared.indexes).append(address)
        if index.replaces_pypi and addresses.is_remote(index.url):
            replacing = declared.address(index.url)
    return replacing


def bind(
    package: str,
    name: str,
    pythons: conditions.Pythons,
    among: Sequence[Index],
    origin: Path,
    to: Dependencies,
) -> None:
    """Holds a package to the index with that name."""
    index = next((one for one in among if one.name.lower() == name.lower()), None)
    if index is None and name.lower() != "pypi":
        raise InputError(
            f"{origin} takes {package} from the index {name!r}, and gives no address for that.",
            "Add the index to that file.",
        )
    if index and pythons and (address := _address(index, origin, to)):
        to.bindings.append(Binding(package, address, pythons))
        # A target tells a page from an index only by finding it among its pages.
        if index.is_flat:
            to.links.append(address)
