"""A project's `.gitignore` files and its `.dockerignore`, each read as its own program reads it.

Docker 20 and the later releases match patterns differently, and BuildKit looks into more of the folders that
are left out than the classic builder does. An entry goes in only if all of them would take it.
"""

import posixpath
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pathspec import GitIgnoreSpec, Pattern

from tpuenv._internal.utils import files
from tpuenv.errors import InputError

MAX_CHARACTERS = 1 << 20
# pathspec lets a pattern match all that lies below a folder too. With a mark at the end of both the path
# and the pattern, it matches only the entry itself, and our walk decides for those below.
_FOLDER, _FILE, _EITHER = "\0d", "\0f", "\0?"
# BuildKit reads the second in place of the first.
_OF_DOCKER = (".dockerignore", "Dockerfile.dockerignore")
_PIECE = re.compile(r"\*\*/?|\\.|\[:\w+:\]|.", re.DOTALL)
_WILDCARDS = {"*": "[^/]*", "?": "[^/]", ".": r"\.", "$": r"\$"}
_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:upper:]": "A-Z",
    "[:space:]": r"\s",
    "[:xdigit:]": "0-9A-Fa-f",
}
_SPECIAL = re.compile(r"[][*?\\]")


def _lines(path: Path) -> list[str]:
    if not path.is_file():
        return []
    lines = files.read_text(path, MAX_CHARACTERS, errors="replace").split("\n")
    return [line for line in lines if line.strip() and not line.startswith("#")]


def _git_patterns(lines: Iterable[str]) -> list[Pattern]:
    """A pattern's `include` is true if it leaves out what it matches, and false if it starts with `!`."""
    found: list[Pattern] = []
    for line in lines:
        pattern = line if line.endswith("\\ ") else line.rstrip(" ")
        pattern, mark = pattern.removesuffix("/"), _FOLDER if pattern.endswith("/") else _EITHER
        marked = f"{pattern}/*{mark}" if pattern.endswith("/**") else pattern + mark
        # Like git, we let a pattern that makes no sense match nothing.
        with suppress(ValueError, re.error):
            found += GitIgnoreSpec.from_lines([marked]).patterns
    return [pattern for pattern in found if pattern.include is not None]


class Ignores:
    """Paths are given from `root`. What only this machine ignores isn't read, as no lock may depend on it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        self._gitignores: dict[Path, list[Pattern]] = {}
        self._docker = {name: _Dockerignore(name, _lines(root / name)) for name in _OF_DOCKER}

    def why(self, path: Path, is_folder: bool, named: Path) -> str:
        """Names the file that leaves the entry out, if one does. The folders above it are already let in.

        `named` is the folder that the target names. That is taken even if it is ignored as a whole.
        """
        if self._by_git(self._root / path, is_folder):
            return ".gitignore"
        matching = (name for name, rules in self._docker.items() if rules.leaves_out(path, is_folder, named))
        return next(matching, "")

    def _by_git(self, path: Path, is_folder: bool) -> bool:
        """The last matching line of the nearest `.gitignore` that has one decides."""
        for folder in path.parents:
            if folder not in self._gitignores:
                self._gitignores[folder] = _git_patterns(_lines(folder / ".gitignore"))
            entry = path.relative_to(folder).as_posix() + (_FOLDER if is_folder else _FILE)
            for pattern in reversed(self._gitignores[folder]):
                if pattern.match_file(entry):
                    return bool(pattern.include)
            if folder == self._top:
                break
        return False


@dataclass(frozen=True)
class _DockerLine:
    text: str
    is_exception: bool
    current: re.Pattern[str]
    old: re.Pattern[str]
    """The pattern as Docker 20 reads it."""


def _cleaned(path: str) -> str:
    return posixpath.normpath(re.sub("^/+", "/", path))


def _expression(text: str, escaped: str) -> re.Pattern[str]:
    """Translates a pattern as Docker does, where `\\d` is a digit and `[!a]` is no negation."""
    pieces, source = _PIECE.findall(text), "^"
    for number, piece in enumerate(pieces, 1):
        if piece.startswith("**"):
            source += ".*" if number == len(pieces) else "(.*/)?"
        elif piece in _CLASSES and source.count("[") > source.count("]"):
            source += _CLASSES[piece]
        else:
            source += re.escape(piece) if piece in set(escaped) else _WILDCARDS.get(piece, piece)
    with warnings.catch_warnings():
        # Python warns that `[[` may one day mean a set within a set.
        warnings.simplefilter("ignore", FutureWarning)
        return re.compile(source + r"\Z", re.ASCII)


def _current(text: str) -> re.Pattern[str]:
    # Plain text is compared as it is. So is the end of a path with plain text after `**`, as in `**.log`.
    if not _SPECIAL.search(text):
        return re.compile(rf"^{re.escape(text)}\Z")
    end = text.removeprefix("**")
    if not (end.startswith("/") or _SPECIAL.search(end)):
        return re.compile(rf"{re.escape(end)}\Z")
    return _expression(text, "+()|{}")


def _parsed(name: str, line: str) -> _DockerLine:
    text = line.strip()
    mark, text = ("!", text[1:].strip()) if text.startswith("!") else ("", text)
    text = _cleaned(mark + (text and _cleaned(text).removeprefix("/")))
    is_exception, text = text.startswith("!"), text.removeprefix("!")
    try:
        if not text or re.search(r"(?<!\\)(\\\\)*\\$", text):
            raise re.error("it is incomplete")
        current = _current(text)
    except (re.error, RecursionError):
        raise InputError(
            f"{name} has the line {line.strip()[:200]!r}, which Docker can't read either.",
            "Fix it. Folders are separated by /, and a backslash escapes the character after it.",
        ) from None
    try:
        return _DockerLine(text, is_exception, current, _expression(text, ""))
    except (re.error, RecursionError, OverflowError):
        return _DockerLine(text, is_exception, current, current)


def _may_match_below(pattern: str, folder: Path) -> bool:
    steps = pattern.split("/")
    for step, name in zip(steps, folder.parts, strict=False):
        if "**" in step:
            return True
        if not fnmatchcase(name, step.replace("[^", "[!")):
            return False
    return len(steps) > len(folder.parts)


class _Dockerignore:
    """One file's rules. `start` is how many of a path's leading folders are taken without a check."""

    def __init__(self, name: str, lines: Iterable[str]) -> None:
        self._lines = [_parsed(name, line) for line in lines]
        self._exceptions = [line.text for line in self._lines if line.is_exception]
        self._decided: dict[tuple[Path, int], list[int]] = {}
        self._closed: dict[tuple[Path, int], bool] = {}

    def leaves_out(self, path: Path, is_folder: bool, named: Path) -> bool:
        """`named` is the folder that the target names, which is taken even if it is ignored as a whole."""
        if not self._lines:
            return False
        is_whole = self._is_closed(named, 0) and not any(_may_match_below(x, named) for x in self._exceptions)
        start = len(named.parts) if is_whole else 0
        if is_folder:
            return self._is_closed(path, start)
        return self._is_closed(path.parent, start) or self._is_matched(path, start)

    def _is_closed(self, folder: Path, start: int) -> bool:
        """Says whether the classic builder skips a folder: it is ignored, and no exception spells it out."""
        if len(folder.parts) <= start:
            return False
        if (folder, start) not in self._closed:
            is_spelled = any(f"{text}/".startswith(f"{folder.as_posix()}/") for text in self._exceptions)
            is_out = not is_spelled and self._is_matched(folder, start)
            self._closed[folder, start] = is_out or self._is_closed(folder.parent, start)
        return self._closed[folder, start]

    def _is_matched(self, path: Path, start: int) -> bool:
        deciding = self._deciding(path, start)
        is_out = bool(deciding and not self._lines[deciding[-1]].is_exception)
        return is_out or self._by_last_line(path, start) or self._by_old(path, start)

    def _by_last_line(self, path: Path, start: int) -> bool:
        """BuildKit opens a file only if the last line that matches it, or any folder above it, lets it in."""
        # Without an exception, the walk has given the same answer already.
        if not self._exceptions:
            return False
        entries = ["/".join(path.parts[:depth]) for depth in range(start + 1, len(path.parts) + 1)]
        matching = (line for line in reversed(self._lines) if any(map(line.current.search, entries)))
        return next((not line.is_exception for line in matching), False)

    def _by_old(self, path: Path, start: int) -> bool:
        """In Docker 20 a line matches the entry, or the one folder above it that is as deep as the line."""
        for line in reversed(self._lines):
            depth = line.text.count("/") + 1
            above = ["/".join(path.parts[:depth])] if start < depth < len(path.parts) else []
            if any(map(line.old.search, [path.as_posix(), *above])):
                return not line.is_exception
        return False

    def _deciding(self, path: Path, start: int) -> list[int]:
        """Gives the numbers of the lines that flip current Docker's answer for an entry or its folder."""
        if len(path.parts) <= start:
            return []
        if (path, start) not in self._decided:
            inherited, entry = self._deciding(path.parent, start), path.as_posix()
            is_out, numbers = False, []
            for number, line in enumerate(self._lines):
                if number in inherited or (line.is_exception == is_out and line.current.search(entry)):
                    is_out = not line.is_exception
                    numbers.append(number)
            self._decided[path, start] = numbers
        return self._decided[path, start]
