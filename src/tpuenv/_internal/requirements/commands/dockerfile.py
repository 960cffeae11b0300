"""What a Dockerfile installs, and the Python that it starts from."""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from tpuenv._internal.requirements import requirements_file
from tpuenv._internal.requirements.commands import shell
from tpuenv._internal.requirements.declared import Dependencies, public

_PYTHON_IMAGE = re.compile(r"(?:^|/)python:(3\.\d+)|[:-]python(3\.\d+)")
_HERE_DOCUMENT = re.compile(r"<<-?[\"']?(\w+)")
_IDLE = ("LABEL", "MAINTAINER", "SHELL", "EXPOSE")


def is_dockerfile(path: Path, text: str) -> bool:
    lines = (line.split() for line in text.split("\n"))
    first = next((words for words in lines if words and not words[0].startswith(("#", "ARG"))), [""])
    return bool(re.search("(?i)(docker|container)file", path.name)) or (first[0] == "FROM" and len(first) > 1)


def _words(text: str) -> list[str]:
    """Splits an instruction's arguments, which may be a list in JSON."""
    with suppress(ValueError, RecursionError):
        return [str(word) for word in json.loads(text)] if text.startswith("[") else shlex.split(text)
    return text.split()


def _origin(inside: Path, source: Path, destination: Path) -> Path | None:
    """Gives the project's path for one in the image, if copying `source` to `destination` put it there."""
    if os.path.isdir(source):
        return source / inside.relative_to(destination) if inside.is_relative_to(destination) else None
    if inside == destination and source.name in requirements_file.PACKAGE_FILES and os.path.isfile(source):
        return source.parent
    is_renamed = inside == destination and bool(destination.suffix)
    return source if is_renamed or inside == destination / source.name else None


class _Dockerfile:
    def __init__(self, path: Path, declared: Dependencies) -> None:
        self._path, self._declared = path, declared
        self._folder = "/"
        self._copied: list[tuple[str, str]] = []
        self._stages = {"scratch"}
        self.shell = shell.Shell(declared, self._locate)

    def _locate(self, named: str) -> Path:
        """Traces a path in the image back to the file that was copied there."""
        inside = posixpath.normpath(posixpath.join(self._folder, named))
        # A Dockerfile doesn't say which folder it is built in.
        contexts = (self._path.parent, self._declared.project_folder)
        for source, destination in reversed(self._copied):
            for context in contexts:
                found = _origin(Path(inside), context / source, Path(destination))
                if found and os.path.exists(found):
                    return found
        paths = [context / named.lstrip("/") for context in contexts]
        return next(filter(os.path.exists, paths), paths[0])

    def instruction(self, origin: str, keyword: str, rest: str) -> None:
        rest = re.sub(r"^(?:--\S+\s+)+", "", rest)
        words = [shell.expanded(word, self.shell.variables) for word in _words(rest)] or [""]
        if keyword == "RUN":
            self.shell.run(origin, shlex.join(words) if rest.startswith('["') else rest)
        elif keyword == "FROM":
            self._start(origin, words)
        elif keyword in ("ARG", "ENV"):
            pairs = words if "=" in words[0] or keyword == "ARG" else [f"{words[0]}={' '.join(words[1:])}"]
            for name, equals, value in (pair.partition("=") for pair in pairs):
                if equals:
                    self.shell.variables[name] = value
                if not self.shell.take_index(origin, name, value) and keyword == "ENV":
                    self._declared.not_carried.append(f"{origin}: the variable {name}; [env] can set it")
        elif keyword == "WORKDIR":
            self._folder = posixpath.join(self._folder, words[0])
        elif keyword in ("COPY", "ADD"):
            destination = posixpath.normpath(posixpath.join(self._folder, words[-1]))
            self._copied += [(source.lstrip("/"), destination) for source in words[:-1]]
            self._declared.not_carried.append(
                f"{origin}: {keyword} {public(words[0])[:60]}; [files] can add it"
            )
        elif keyword not in _IDLE:
            self._declared.not_carried.append(f"{origin}: {keyword[:20]}")

    def _start(self, origin: str, words: list[str]) -> None:
        if found := _PYTHON_IMAGE.search(words[0]):
            self._declared.state_python(origin, found[1] or found[2])
        elif words[0].lower() not in self._stages:
            self._declared.not_carried.append(f"{origin}: what the image {public(words[0])[:80]} holds")
        self._stages.add(words[-1].lower())


def read(path: Path, text: str, declared: Dependencies, read_folders: Callable[[], None]) -> None:
    declared.opening(path)
    dockerfile = _Dockerfile(path, declared)
    # Docker passes over comments and blank lines inside a continued line. A lone backslash keeps the numbers.
    continued = re.sub(r"(?m)^[ \t]*(#.*)?$", r"\\", text)
    lines = requirements_file.logical_lines(continued)
    for number, line in lines:
        keyword, rest = [*line.split(None, 1), ""][:2]
        if here := _HERE_DOCUMENT.search(rest):
            body = list(takewhile(lambda row: row[1] != here[1], lines))
            if keyword.upper() == "RUN":
                for inner, command in body:
                    dockerfile.shell.run(f"{path}:{inner}", command)
                continue
        dockerfile.instruction(f"{path}:{number}", keyword.upper(), rest)
    read_folders()
