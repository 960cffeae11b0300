"""A project's `.gitignore` files and its `.dockerignore`, each read as its own program reads it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec, Pattern

from tpuenv._internal.context.dockerignore import Dockerignore
from tpuenv._internal.utils import files

MAX_CHARACTERS = 1 << 20
# pathspec lets a pattern match all that lies below a folder too. With a mark at the end of both the path
# and the pattern, it matches only the entry itself, and our walk decides for those below.
_FOLDER, _FILE, _EITHER = "\0d", "\0f", "\0?"
# BuildKit reads the second in place of the first.
_OF_DOCKER = (".dockerignore", "Dockerfile.dockerignore")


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


class Ignores:
    """Paths are given from `root`. What only this machine ignores isn't read, as no lock may depend on it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        self._gitignores: dict[Path, list[Pattern]] = {}
        self._docker = {name: Dockerignore(name, _lines(root / name)) for name in _OF_DOCKER}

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
                self._gitignores[folder] = _compiled(_of_git(_lines(folder / ".gitignore")))
            entry = path.relative_to(folder).as_posix() + (_FOLDER if is_folder else _FILE)
            for pattern in reversed(self._gitignores[folder]):
                if pattern.match_file(entry):
                    return bool(pattern.include)
            if folder == self._top:
                break
        return False
