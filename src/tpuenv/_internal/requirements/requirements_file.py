"""A requirements file, as pip reads it.

pip's own parser is private, and its copy on PyPI, pip-requirements-parser, has had no release since 2022.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from packaging.utils import canonicalize_name

from tpuenv._internal.model.manifest import filename
from tpuenv._internal.model.target import MAX_REQUIREMENT, parse_requirement
from tpuenv._internal.requirements import conditions, options, pip_lines
from tpuenv._internal.requirements.declared import (
    UNNAMED,
    Dependencies,
    Install,
    Line,
    check_address,
)
from tpuenv._internal.utils import files, logins
from tpuenv._internal.utils.variables import VARIABLE
from tpuenv.errors import InputError

Locate = Callable[[Path], Path | str]
"""Gives the real file or folder for a path that a command names, or the text that a script wrote there."""

MAX_CHARACTERS = 8 << 20
MAX_FILES = 64
MAX_LINES = 5000
PACKAGE_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_INSTALL = re.compile(r"[!%]?(?:python3? -m |(uv) )?pip3? install ")
_PYPI = re.compile(r"https://pypi\.(python\.)?org/")
_BY_PLACE = re.compile(
    r"(?:(?P<name>[\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*)?"
    r"(?P<place>[./]\S*|[\w+.-]+:?/\S*|\S+\.(?:whl|tar\.gz)(?:\[\S*\])?)(?P<rest>\s+;.*)?"
)
_ADDRESS = re.compile(r"(?:git\+(?:https?|ssh|file)|https?)://\S+")
_BOUND_BY_VARIABLE = re.compile(r"([A-Za-z0-9]+(?:[._-][A-Za-z0-9]+)*) *[=<>~!][^;@$]*\$\{[^;@]*")
_ARCHIVE = re.compile(r"\.(whl|zip|tar\.gz)$")
# Joining two files leaves a BOM in the middle, and a web page or a word processor adds the others.
_PASTED = str.maketrans("\u2018\u2019\u201c\u201d\u00a0", "''\"\" ", "\ufeff\u200b\x1a")
_TITLE = re.compile(
    r"(?i)requirements?|dependencies|packages|[^\W_][\w ,.'()-]*(:| [^\W\d_][\w ,.'():-]*)|[-=]{3,}"
)


def text_of(path: Path) -> str:
    """Bytes that can't be decoded do no harm in a comment, and anywhere else their line is refused."""
    text = files.read_text(path, MAX_CHARACTERS, errors="replace")
    # PowerShell's `>>` appends UTF-16 to a file of any encoding, so this may be a mix of two.
    if "\0" in text:
        raise files.not_text(path)
    return text.translate(_PASTED)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Gives each line with its number, without comments, and with continued lines joined."""
    pieces: list[str] = []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = re.split(r"(?:^|\s)#", raw, maxsplit=1)[0].rstrip()
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(pieces).strip():
                yield number - len(pieces) + 1, joined
            pieces.clear()


def _recorded_part(address: re.Match[str]) -> str:
    """Gives what a lock must know of an address: its file's name or its ref, and its fragment."""
    place, _, fragment = logins.split(address[0])[0].partition("#")
    path = place.partition("?")[0].partition("://")[2].partition("/")[2]
    return (path.partition("@")[2] if place.startswith("git+") else path.rpartition("/")[2]) + fragment


def _refuse_variables(text: str) -> None:
    """A variable's value is never read here. Only an address can keep the name until it is needed."""
    if found := VARIABLE.search(_ADDRESS.sub(_recorded_part, text)):
        raise InputError(
            f"The value of the variable {found[1]} would be written into the lock. Write it out in the line: "
            "a variable can stand only for an address's login, host, folders or query."
        )


def add(
    declared: Dependencies,
    origin: str,
    text: str,
    folder: Path,
    *,
    constraint: bool = False,
    locate: Locate = Path,
) -> None:
    """Adds one requirement, which may be only an address, or a path from `folder`."""
    plain = re.split(r"\s--(?:hash|config-settings|global-option|install-option)", text)[0].strip()
    _refuse_variables(plain)
    if len(plain) <= MAX_REQUIREMENT and (found := _BY_PLACE.fullmatch(plain)):
        place = found["place"].removesuffix(";")
        if "://" in place and not place.startswith("file:"):
            url = declared.address(place)
            name = found["name"] or _name_in(url)
        else:
            marker = parse_requirement(f"folder {found['rest'] or ''}").marker
            if not conditions.pythons(marker):
                return
            named, bracket, extras = place.removeprefix("file://").removeprefix("file:").partition("[")
            path = Path(locate(folder / named))
            if os.path.isdir(path):
                name, _, of_name = (found["name"] or "").partition("[")
                install = Install(
                    path,
                    extras=tuple(re.findall(r"[\w.-]+", extras or of_name)),
                    name=canonicalize_name(name.strip()),
                    marker=str(marker or ""),
                )
                _add_folder(declared, origin, install)
                return
            url = _local(declared, path)
            name = found["name"] or _name_in(url) + bracket + extras
        plain = f"{name} @ {url} {found['rest'] or ''}"
    elif re.fullmatch(r"(?i)[\w.-]*\.(txt|in)", plain):
        raise InputError(f"It is a file's name, and not a package: write -r {plain}.")
    requirement = parse_requirement(plain)
    check_address(requirement.url or "")
    lines = declared.constraints if constraint else declared.lines
    lines.append(Line(origin, text, requirement))


def _name_in(url: str) -> str:
    if eggs := parse_qs(urlsplit(url).fragment).get("egg"):
        return eggs[0]
    if filename(url).endswith(".whl"):
        return filename(url).partition("-")[0]
    return UNNAMED


def _local(declared: Dependencies, path: Path) -> str:
    """Gives the file's path from the project's folder."""
    inside = declared.inside(path)
    if not (inside and _ARCHIVE.search(inside.name) and os.path.isfile(path)):
        raise InputError("A path must name a wheel, an sdist or a package inside the project's folder.")
    return f"./{inside}"


def is_package(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in PACKAGE_FILES)


def _add_folder(declared: Dependencies, origin: str, install: Install) -> None:
    folder = install.folder
    if is_package(folder):
        declared.folders.append(install)
    elif declared.inside(folder) != Path():
        # It may be a submodule that isn't checked out, whose name the index has too.
        raise InputError(f"The folder {folder} has no pyproject.toml or setup.py.")
    else:
        declared.not_carried.append(f"{origin}: the folder {folder}, which has no pyproject.toml or setup.py")


def _parsed(command: str, text: str) -> options.Options:
    try:
        # A backslash can only be Windows's, in a path.
        return options.parse(command, shlex.split(text.replace("\\", "/")))
    except ValueError:
        raise InputError("Its quotes don't pair up.") from None


class Reader:
    """Reads what one command installs. `folder` is where that runs, if a script says so."""

    def __init__(self, declared: Dependencies, locate: Locate = Path, folder: Path | None = None) -> None:
        self._declared, self._locate, self._folder = declared, locate, folder
        self._read: set[tuple[str, bool]] = set()
        self._start = len(declared.lines)
        self._indexes: list[str] = []
        self._links: list[str] = []
        self._main_index, self._has_no_index = "", False

    def read(
        self, path: Path, text: str | None = None, read_folders: Callable[[], None] | None = None
    ) -> None:
        """Reads a whole file. `text` is its content, if known. `read_folders` reads the folders it names."""
        self._start = len(self._declared.lines)
        self._file(path, False, text)
        if read_folders:
            read_folders()
        self.finish()

    def finish(self) -> None:
        """Applies the options about indexes, which also govern the lines above them."""
        declared = self._declared
        declared.links += self._links
        if self._has_no_index and self._links:
            declared.replace_pypi(self._links[0], self._start)
        elif not self._has_no_index:
            declared.indexes += filter(None, [*self._indexes, self._main_index])
            if self._main_index and not any(map(_PYPI.match, self._indexes)):
                declared.replace_pypi(self._main_index, self._start)
        elif line := next((x for x in declared.lines[self._start :] if not x.requirement.url), None):
            declared.refuse(line.origin, "--no-index", f"It leaves no place to take {line.text[:60]} from.")
        self._indexes, self._links, self._main_index, self._has_no_index = [], [], "", False

    def _file(self, named: Path, constraints: bool, text: str | None = None) -> None:
        """A file that is included twice, or by itself, is read once."""
        key = os.path.realpath(named), constraints
        if key in self._read:
            return
        self._read.add(key)
        found = self._locate(named)
        if isinstance(found, str):
            path, text = Path(named.name), found.translate(_PASTED)
        else:
            path = found
            self._declared.opening(path)
        lines = list(logical_lines(text_of(path) if text is None else text))
        if len(lines) > MAX_LINES:
            raise InputError(f"{path} has over {MAX_LINES} requirements.", "Is it the right file?")
        started = False
        for number, line in lines:
            origin = f"{path}:{number}"
            if not started and _TITLE.fullmatch(line[:200]) and not _INSTALL.match(line):
                self._declared.notes.append(f"{origin}: {line[:60]!r} is taken for a title.")
                continue
            started = True
            self.line(origin, line, named.parent, constraints)

    def line(self, origin: str, text: str, folder: Path, constraints: bool = False) -> None:
        """Reads one line of a file that lies in `folder`. A bad one becomes a refusal."""
        try:
            if command := _INSTALL.match(text):
                table = "uv pip install" if command[1] else "pip install"
                self._options(origin, _parsed(table, text[command.end() :]), folder, constraints)
            elif editable := re.fullmatch(r"(?:-e|--editable)[=\s]+([^'\"].*)", text):
                # A marker may follow, whose quotes aren't the shell's.
                self._requirement(origin, editable[1], folder, constraints)
            elif text.startswith("-"):
                given = _parsed("pip install", text)
                if given.has(options.ARGUMENT):
                    raise InputError("pip ignores a package that follows an option: give each its own line.")
                self._options(origin, given, folder, constraints)
            else:
                self._requirement(origin, text, folder, constraints)
        except InputError as error:
            unbounded = None if constraints else _BOUND_BY_VARIABLE.fullmatch(text[:MAX_REQUIREMENT])
            reason = re.sub(r"^(a|an|the) ", lambda x: x[0].capitalize(), error.message)
            self._declared.refuse(origin, text, reason, unbounded[1] if unbounded else "")

    def _requirement(self, origin: str, text: str, folder: Path, constraints: bool) -> None:
        # pip starts a package's path where it runs, which is either beside the file or the project's folder.
        named = re.split(r"[\[;\s]", text)[0]
        if self._folder:
            folder = self._folder
        elif not (os.path.isfile(folder / named) or is_package(folder / named)):
            above = self._declared.project_folder / named
            folder = self._declared.project_folder if os.path.isfile(above) or is_package(above) else folder
        add(self._declared, origin, text, folder, constraint=constraints, locate=self._locate)

    def _options(self, origin: str, given: options.Options, folder: Path, constraints: bool) -> None:
        if given.has("--group", "--dry-run"):
            raise InputError("A requirements file can't have --group or --dry-run: give groups with --extra.")
        self._declared.not_carried += [f"{origin}: {one}" for one in pip_lines.not_carried(given)]
        for name, value in pip_lines.followed(given):
            if name in (options.ARGUMENT, "--editable"):
                self._requirement(origin, value, folder, constraints)
            elif name in ("--requirement", "--constraint"):
                if "://" in value or len(self._read) >= MAX_FILES:
                    raise InputError(f"Only local files can be included, and at most {MAX_FILES}.")
                _refuse_variables(value)
                self._file(folder / value, name == "--constraint")
            elif name == "--pre":
                self._declared.pre = True
            elif name == "--no-index":
                self._has_no_index = True
            elif not (re.match("https?://", value) or VARIABLE.match(value)):
                raise InputError("A folder of links can't be locked: name each of its wheels by its path.")
            elif name == "--index-url":
                self._main_index = self._declared.address(value)
            else:
                addresses = self._links if name == "--find-links" else self._indexes
                addresses.append(self._declared.address(value))
