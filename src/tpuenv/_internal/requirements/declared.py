"""What a project asks for, whatever file it came from."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec.structs import force_setattr
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tpuenv._internal.model.manifest import OwnPackage
from tpuenv._internal.model.target import parse_requirement
from tpuenv._internal.utils import logins, variables
from tpuenv._internal.utils.logins import redact
from tpuenv.errors import InputError

PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
"""The Pythons that are chosen from, for a project that names none."""
OLDEST_PYTHON = 9
APT = "apt-get install"
UNNAMED = "unnamed-source"
"""The name of a requirement that is only an address, until its source has been read."""


def public(text: str) -> str:
    """Gives a line without its login and its query, either of which may be a credential."""
    return re.sub(r"\?\S+", "", redact(text))


def check_address(url: str) -> None:
    """Refuses an address that `urllib` can't split, or that no variable could hold the login of."""
    try:
        urlsplit(url)
        urlsplit(logins.split(url)[0])
        is_sound = "\0" not in unquote(url)
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InputError(f"{public(url)[:200]!r} is not a valid address.", "Check its host and its login.")
    if re.search(r"://[^/]*:\$\{", logins.split(url)[0]):
        raise InputError("A variable can't stand for a port alone: let one hold the host and the port.")


def _among(python: str, pythons: frozenset[str]) -> bool:
    return (python if python in PYTHONS else PYTHONS[-1]) in pythons


def unknown_kind(path: Path) -> InputError:
    return InputError(
        f"{path} is not a requirements file, pyproject.toml, setup.py, lock file, environment.yml, "
        "Dockerfile, shell script or notebook."
    )


@contextmanager
def shaped(path: Path) -> Iterator[None]:
    """Lets a reader take for granted that each key has the type which the file's format gives it."""
    try:
        yield
    except (TypeError, AttributeError, LookupError, ValueError, NotImplementedError, RecursionError) as error:
        raise InputError(
            f"{path} has a table of an unusual shape ({public(str(error))[:200]}).",
            "Use a requirements file.",
        ) from None


@dataclass(frozen=True)
class Line:
    origin: str
    """The file, and the line's number."""
    text: str
    requirement: Requirement
    sole_index: str = ""
    """The index or page that takes the place of PyPI for this line, if any does."""
    other_ranges: tuple[str, ...] = ()
    """Older versions that the project allows too. A requirement has no way to say `or`."""


@dataclass(frozen=True)
class Binding:
    """The only index that a package may come from, on some Pythons."""

    package: str
    address: str
    pythons: frozenset[str]


@dataclass(frozen=True)
class Install:
    """What a line or a command takes from a folder of the project."""

    folder: Path
    tool: Literal["pip", "uv", "poetry"] = "pip"
    """`uv sync` and `poetry install` keep the versions of their lock, and add the default groups."""
    extras: tuple[str, ...] = ()
    all_extras: bool = False
    without_extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    all_groups: bool = False
    without_groups: tuple[str, ...] = ()
    default_groups: bool = True
    dependencies: bool = True
    """Whether the package's own dependencies are taken, which `--only-group` and `--no-deps` leave out."""
    package: bool = True
    """Whether the package itself is installed."""
    member: str = ""
    """The member of a uv workspace that `--package` names. It is `*` for all of them."""
    is_given: bool = False
    """Whether the user gave the folder with `-r`, where otherwise a line or a command names it."""
    chosen: tuple[str, ...] = ()
    """The names from `--extra`, each of which is an extra or else a group."""
    name: str = ""
    """The package's name, if the line says it."""
    marker: str = ""


class Refusal(msgspec.Struct, frozen=True):
    """A line that can't work as it stands."""

    origin: str
    text: str
    reason: str
    instead: str = ""
    """The nearest requirement that would work. It is empty when only leaving the line out would."""

    def __post_init__(self) -> None:
        force_setattr(self, "text", public(self.text))
        force_setattr(self, "reason", variables.concealed(self.reason))

    def __str__(self) -> str:
        nearest = f"Nearest: {self.instead}" if self.instead else "There is nothing to take in its place."
        return redact(f"{self.origin}: {self.text[:200]}\n    {self.reason}\n    {nearest}")

    def briefly(self) -> str:
        """Keeps the start of the reason and its end, where a failed build has its error."""
        lines = [line.strip()[:200] for line in self.reason.splitlines()]
        kept = lines if len(lines) <= 3 else [lines[0], *lines[-2:]]
        return str(msgspec.structs.replace(self, reason="\n    ".join(kept)))


@dataclass
class Dependencies:
    """All that was read from a project's files."""

    lines: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    pre: bool = False
    python: str = ""
    requires_python: str = ""
    is_listing: bool = False
    """Whether the lines are what a machine had installed, rather than what a project needs."""
    notes: list[str] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    project_folder: Path = Path()
    """A local wheel or sdist must lie inside this folder, and is named from it."""
    is_complete: bool = False
    """Whether the lines name every dependency of a dependency too, as a lock file's do."""
    system_packages: dict[str, str] = field(default_factory=dict)
    """Each of Debian's packages, with the line that names it."""
    bindings: list[Binding] = field(default_factory=list)
    no_fallback: set[str] = field(default_factory=set)
    """The packages that the project doesn't take from PyPI. `*` stands for all."""
    unasked: set[str] = field(default_factory=set)
    """The packages that the project has a source for, whether or not the chosen lines need them."""
    nameless: list[Refusal] = field(default_factory=list)
    """The folders whose package has a computed name. `new` refuses them, and a target only lacks them."""
    overrides: list[str] = field(default_factory=list)
    packages: list[OwnPackage] = field(default_factory=list)
    package_pythons: dict[str, frozenset[str]] = field(default_factory=dict)
    """The Pythons for which each of `packages` is installed."""
    folders: list[Install] = field(default_factory=list)
    """The folders of the project that a line installs, and that are still to be read."""
    not_carried: list[str] = field(default_factory=list)
    """What the files ask for, and a target has no place for."""
    opened: set[str] = field(default_factory=set)
    """The real path of each file that was read."""
    only_here: str = ""
    """Why another machine couldn't read the same from these files, if that is so."""

    def suits(self, python: str) -> bool:
        """Says whether the project allows this minor release. Poetry writes alternatives with `||`."""
        try:
            ranges = [SpecifierSet(part) for part in self.requires_python.split("||")]
        except ValueError:
            return True
        return any(f"{python}.0" in allowed or f"{python}.99" in allowed for allowed in ranges)

    def package_indexes(self, python: str) -> dict[str, str]:
        """Gives each package's index. The first binding counts, so a project's comes before its lock's."""
        return {x.package: x.address for x in reversed(self.bindings) if _among(python, x.pythons)}

    def packages_for(self, python: str) -> list[OwnPackage]:
        return [one for one in self.packages if _among(python, self.package_pythons[one.name])]

    def state_python(self, origin: object, text: str) -> None:
        """Takes the Python that a file names outright, like `3.10.12`."""
        found = re.search(r"(?<![\d.])3\.(\d+)", text)
        if found and int(found[1]) >= OLDEST_PYTHON:
            self.python = found[0]
        elif found:
            self.not_carried.append(
                f"{origin}: Python {found[0]}, since a target has 3.{OLDEST_PYTHON} or later"
            )

    def inside(self, path: Path) -> Path | None:
        """Gives the path from the project's folder, if it lies there."""
        # Unlike pathlib, os.path raises nothing for a loop of links or a name that is too long.
        real, root = Path(os.path.realpath(path)), os.path.realpath(self.project_folder)
        return real.relative_to(root) if real.is_relative_to(root) else None

    def opening(self, path: Path) -> None:
        self.opened.add(os.path.realpath(path))
        if self.inside(path) is None or not os.path.isfile(path):
            self.only_here = f"{path} is not a file inside the project"

    def refuse(self, origin: str, text: str, reason: str, instead: str = "") -> None:
        self.refusals.append(Refusal(origin, text, reason, instead))

    def replace_pypi(self, address: str, start: int) -> None:
        """Notes that the lines from `start` on are installed with this index or page in place of PyPI."""
        self.lines[start:] = [replace(x, sole_index=x.sole_index or address) for x in self.lines[start:]]

    def replace_lines(self, instead: Mapping[str, str]) -> None:
        """Puts a requirement in place of each line with that text. An empty one leaves the line out."""

        def replaced(lines: list[Line]) -> Iterator[Line]:
            for line in lines:
                text = instead.get(public(line.text))
                if text is None:
                    yield line
                elif text:
                    yield replace(line, requirement=parse_requirement(text))

        self.lines, self.constraints = list(replaced(self.lines)), list(replaced(self.constraints))
        for one in self.refusals:
            if text := instead.get(one.text):
                self.lines.append(Line(one.origin, one.text, parse_requirement(text)))
        self.refusals = [one for one in self.refusals if one.text not in instead]
        renamed = {
            instead.get(f"{APT} {name}", name): origin for name, origin in self.system_packages.items()
        }
        self.system_packages = {name: origin for name, origin in renamed.items() if name}

    def address(self, url: str) -> str:
        """Gives the URL with variables in place of a written-out login, and sets them for this process."""
        check_address(url)
        public, login = logins.split(url)
        if not logins.is_secret(login):
            return url
        stem = "TPUENV_" + re.sub(r"\W", "_", urlsplit(public).hostname or "").upper()
        names = [f"{stem}_USER", f"{stem}_PASSWORD"] if ":" in login else [f"{stem}_TOKEN"]
        spelled = dict(zip(names, login.split(":", 1), strict=True))
        # The user's name may be a variable already.
        values = {
            name: unquote(text) for name, text in spelled.items() if not variables.VARIABLE.fullmatch(text)
        }
        os.environ.update(values)
        self.only_here = f"the login for {public} is written out"
        self.notes.append(
            f"The login for {public} is not stored: export {' and '.join(values)} to lock or build."
        )
        return logins.join(public, ":".join(f"${{{x}}}" if x in values else spelled[x] for x in names))
