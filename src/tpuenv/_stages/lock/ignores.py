"""A project's `.gitignore` files and its `.dockerignore`, each read as its own program reads it."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pathspec import GitIgnoreSpec, Pattern

from tpuenv._ground.util import files

MAX_CHARACTERS = 1 << 20
# pathspec lets a pattern match all that lies below a folder too. With a mark at the end of both the path
# and the pattern, it matches only the entry itself, and we say what follows for those below.
_FOLDER, _FILE, _EITHER = "\0d", "\0f", "\0?"
# Unlike git's, Docker's `**` crosses folders wherever it stands.
_DOCKER_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_DOCKER_PIECE = re.compile(r"\*\*/?|\[[^][]+\]|\\?.")


def _lines(path: Path) -> list[str]:
    if not path.is_file():
        return []
    lines = files.read_text(path, MAX_CHARACTERS, errors="replace").split("\n")
    return [line for line in lines if line.strip() and not line.startswith("#")]


def _marked(pattern: str, mark: str) -> str:
    return f"{pattern}/*{mark}" if pattern.endswith("/**") else pattern + mark


def _compiled(marked: Iterable[str]) -> list[Pattern]:
    """A pattern's `include` is true if it leaves out what it matches, and false if it starts with `!`."""
    found: list[Pattern] = []
    for pattern in marked:
        # Like git, we let a pattern that makes no sense match nothing.
        with suppress(ValueError, re.error):
            found += GitIgnoreSpec.from_lines([pattern]).patterns
    return [pattern for pattern in found if pattern.include is not None]


def _of_git(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        pattern = line if line.endswith("\\ ") else line.rstrip(" ")
        yield _marked(pattern.removesuffix("/"), _FOLDER if pattern.endswith("/") else _EITHER)


@dataclass(frozen=True)
class _DockerLine:
    text: str
    expression: re.Pattern[str]
    leaves_out: bool


def _of_docker(lines: Iterable[str]) -> Iterator[_DockerLine]:
    """Each of Docker's patterns starts at the project's folder, and a last slash is idle."""
    for line in lines:
        text = posixpath.normpath(line.strip().removeprefix("!").strip().lstrip("/"))
        expression = "".join(map(_as_expression, _DOCKER_PIECE.findall(text)))
        with suppress(re.error):
            yield _DockerLine(text, re.compile(expression), leaves_out=not line.strip().startswith("!"))


def _as_expression(piece: str) -> str:
    if piece in _DOCKER_WILDCARDS:
        return _DOCKER_WILDCARDS[piece]
    is_class = piece.startswith("[") and piece.endswith("]")
    return piece if is_class else re.escape(piece[-1])


def _may_match_below(pattern: str, folder: Path) -> bool:
    steps = pattern.split("/")
    for step, name in zip(steps, folder.parts, strict=False):
        if "**" in step:
            return True
        if not fnmatchcase(name, step.replace("[^", "[!")):
            return False
    return len(steps) > len(folder.parts)


class Ignores:
    """Paths are given from `root`. What only this machine ignores isn't read, as no lock may depend on it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        self._gitignores: dict[Path, list[Pattern]] = {}
        self._decided: dict[tuple[Path, int], list[int]] = {}
        self._docker = list(_of_docker(_lines(root / ".dockerignore")))
        self._exceptions = [line.text for line in self._docker if not line.leaves_out]

    def why(self, path: Path, is_folder: bool, named: Path) -> str:
        """Names the file that leaves the entry out, if one does. The folders above it are already let in.

        `named` is the folder that the target names. That is taken even if it is ignored as a whole.
        """
        if self._by_git(self._root / path, is_folder):
            return ".gitignore"
        start = len(named.parts) if self._by_docker(named, True, 0) else 0
        return ".dockerignore" if self._by_docker(path, is_folder, start) else ""

    def _by_git(self, path: Path, is_folder: bool) -> bool:
        """The last matching line of the nearest `.gitignore` that has one decides."""
        for folder in path.parents:
            if folder not in self._gitignores:
                self._gitignores[folder] = _compiled(_of_git(_lines(folder / ".gitignore")))
            entry = path.relative_to(folder).as_posix() + (_FOLDER if is_folder else _FILE)
            for pattern in reversed(self._gitignores[folder]):
                if pattern.match_file(entry):
                    return bool(pattern.include)
            if folder == self._top:
                break
        return False

    def _by_docker(self, path: Path, is_folder: bool, start: int) -> bool:
        """The first `start` folders of the path count as let in."""
        deciding = self._deciding(path, start)
        if not (deciding and self._docker[deciding[-1]].leaves_out):
            return False
        # Unlike git, Docker can take a file back from a folder that is left out.
        return not (is_folder and any(_may_match_below(pattern, path) for pattern in self._exceptions))

    def _deciding(self, path: Path, start: int) -> list[int]:
        """Numbers the lines that change Docker's answer for an entry, with those that did for its folder."""
        if len(path.parts) <= start:
            return []
        if (path, start) not in self._decided:
            inherited, entry = self._deciding(path.parent, start), path.as_posix()
            is_out, numbers = False, []
            for number, line in enumerate(self._docker):
                if number in inherited or (line.leaves_out != is_out and line.expression.fullmatch(entry)):
                    is_out = line.leaves_out
                    numbers.append(number)
            self._decided[path, start] = numbers
        return self._decided[path, start]
