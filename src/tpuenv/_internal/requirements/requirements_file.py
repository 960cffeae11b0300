"""A requirements file, as pip reads it.

pip's own parser is private, and its copy on PyPI, pip-requirements-parser, has had no release since 2022.
"""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tpuenv._internal.model.manifest import filename
from tpuenv._internal.model.target import MAX_REQUIREMENT, parse_requirement
from tpuenv._internal.requirements.declared import UNNAMED, Dependencies, Install, Line, check_address
from tpuenv._internal.utils import files, logins
from tpuenv._internal.utils.variables import VARIABLE
from tpuenv.errors import InputError

MAX_CHARACTERS = 8 << 20
MAX_FILES = 64
MAX_LINES = 5000
PACKAGE_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_OPTION = re.compile(r"(--[a-z-]+|-[a-zA-Z])[=\s]*(.*)", re.DOTALL)
_NAMES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-f": "--find-links",
    "-i": "--index-url",
    "-e": "--editable",
}
_WITH_VALUE = {
    *_NAMES,
    *_NAMES.values(),
    "--extra-index-url",
    "--trusted-host",
    "--no-binary",
    "--only-binary",
}
_IGNORED = (
    *("--trusted-host", "--no-binary", "--only-binary", "--prefer-binary", "--no-index", "--require-hashes"),
    *("--use-feature", "--upgrade", "--quiet", "--no-cache-dir", "--force-reinstall", "-U", "-q"),
)
_INSTALL = re.compile(r"[!%]?(?:python3? -m |uv )?pip3? install ")
_BY_PLACE = re.compile(
    r"(?:(?P<name>[\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*)?"
    r"(?P<place>[./]\S*|[\w+.-]+(?::/|/)\S+|\S+\.(?:whl|tar\.gz)(?:\[\S*\])?)(?P<rest>\s+;.*)?"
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
        line = re.split(r"(?:^|\s)#", raw, maxsplit=1)[0].strip()
        if pieces or line.removesuffix("\\"):
            pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := " ".join(pieces).strip():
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


def add(declared: Dependencies, origin: str, text: str, folder: Path, *, constraint: bool = False) -> None:
    """Adds one requirement, which may be only an address, or a path from `folder`."""
    plain = re.split(r"\s--(?:hash|config-settings|global-option|install-option)", text)[0].strip()
    _refuse_variables(plain)
    if len(plain) <= MAX_REQUIREMENT and (found := _BY_PLACE.fullmatch(plain)):
        place = found["place"].removesuffix(";")
        if "://" in place and not place.startswith("file:"):
            url = declared.address(place)
            name = found["name"] or _name_in(url)
        else:
            named, bracket, extras = place.removeprefix("file://").removeprefix("file:").partition("[")
            if os.path.isdir(folder / named):
                _add_folder(
                    declared, origin, folder / named, extras or (found["name"] or "").partition("[")[2]
                )
                return
            url = _local(declared, folder / named)
            name = found["name"] or _name_in(url) + bracket + extras
        plain = f"{name} @ {url} {found['rest'] or ''}"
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


def _add_folder(declared: Dependencies, origin: str, folder: Path, extras: str) -> None:
    if any((folder / name).is_file() for name in PACKAGE_FILES):
        declared.folders.append(Install(folder, extras=tuple(re.findall(r"[\w.-]+", extras))))
    elif declared.inside(folder) != Path():
        # It may be a submodule that isn't checked out, whose name the index has too.
        raise InputError(f"The folder {folder} has no pyproject.toml or setup.py.")
    else:
        declared.not_carried.append(f"{origin}: the folder {folder}, which has no pyproject.toml or setup.py")


def _items(line: str) -> list[str]:
    """Splits a `pip install` line into its requirements and options. Any other line is one item."""
    if not (command := _INSTALL.match(line)):
        return [line]
    try:
        words = iter(shlex.split(line[command.end() :]))
    except ValueError:
        raise InputError("Its quotes don't pair up.") from None
    return [f"{word} {next(words, '')}" if word in _WITH_VALUE else word for word in words]


class Reader:
    def __init__(self, declared: Dependencies) -> None:
        self._declared = declared
        self._read: set[tuple[str, bool]] = set()

    def read(self, path: Path, constraints: bool = False, text: str | None = None) -> None:
        """A file that is included twice, or by itself, is read once. `text` is its content, if known."""
        key = os.path.realpath(path), constraints
        if key in self._read:
            return
        self._read.add(key)
        self._declared.opening(path)
        started = False
        lines = list(logical_lines(text_of(path) if text is None else text))
        if len(lines) > MAX_LINES:
            raise InputError(f"{path} has over {MAX_LINES} requirements.", "Is it the right file?")
        for number, line in lines:
            origin = f"{path}:{number}"
            if not started and _TITLE.fullmatch(line[:200]) and not _INSTALL.match(line):
                self._declared.notes.append(f"{origin}: {line[:60]!r} is taken for a title.")
                continue
            started = True
            self.line(origin, line, path.parent, constraints)

    def line(self, origin: str, text: str, folder: Path, constraints: bool = False) -> None:
        """Reads one requirement or option, whose paths start at `folder`. A bad one becomes a refusal."""
        try:
            for item in _items(text):
                self._item(origin, item, folder, constraints)
        except InputError as error:
            unbounded = None if constraints else _BOUND_BY_VARIABLE.fullmatch(text[:MAX_REQUIREMENT])
            reason = error.message[0].upper() + error.message[1:]
            self._declared.refuse(origin, text, reason, unbounded[1] if unbounded else "")

    def _item(self, origin: str, text: str, folder: Path, constraints: bool) -> None:
        declared = self._declared
        if not (found := _OPTION.fullmatch(text)):
            add(declared, origin, text, folder, constraint=constraints)
            return
        option, value = _NAMES.get(found[1], found[1]), found[2].strip("'\"")
        if option in ("--requirement", "--constraint"):
            if "://" in value or len(self._read) >= MAX_FILES:
                raise InputError(f"Only local files can be included, and at most {MAX_FILES}.")
            _refuse_variables(value)
            self.read(folder / value.replace("\\", "/"), constraints or option == "--constraint")
        elif option == "--editable":
            add(declared, origin, value, folder)
        elif option in ("--find-links", "--index-url", "--extra-index-url"):
            if not (re.match("https?://", value) or VARIABLE.match(value)):
                raise InputError("A folder of links can't be locked: name each of its wheels by its path.")
            addresses = declared.links if option == "--find-links" else declared.indexes
            addresses.append(declared.address(value))
        elif option == "--pre":
            declared.pre = True
        elif option not in _IGNORED:
            raise InputError(f"The option {option} has no meaning for a target.")
