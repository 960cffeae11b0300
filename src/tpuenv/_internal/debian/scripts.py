"""Reads install scripts without running them: which alternatives they register, and what else they do."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.debian.archive import Archive

_KEYWORDS = {"if", "then", "elif", "else", "!", "{", "}", "fi", "esac"}
_IGNORED = {
    *(":", "[", "case", "echo", "exit", "set", "test", "true"),
    "dpkg-maintscript-helper",  # acts on upgrades only
    "ldconfig",  # we write its cache
    "update-menus",  # called only where a desktop's menu system is installed
}
_IGNORED_PAIRS = {
    ("command", "-v"),
    ("dpkg", "--compare-versions"),
    ("update-alternatives", "--remove"),  # of what an older version registered
}
_CASE_LABEL = re.compile(r"""^\s*\(?[\w*|"' -]+\)""")
_HARMLESS = re.compile(r"\d?>\s*(/dev/null|&\d)|\\`")
_LOOKUP = re.compile(r"(`|\$\()(command -v|which) [\w-]+\s*[`)]")
_PLAIN = re.compile(r"[\w/.+-]+\Z")


@dataclass(frozen=True)
class Link:
    path: str
    name: str
    target: str


@dataclass(frozen=True)
class Alternative:
    main: Link
    priority: int
    followers: tuple[Link, ...]


def alternatives(archive: Archive) -> list[Alternative]:
    return [found for arguments in commands(archive.text("postinst")) if (found := alternative(arguments))]


def skipped_scripts(debs: Sequence[Path]) -> list[str]:
    """Names the packages with an install script that may do more than we reproduce."""
    return sorted(
        archive.name
        for archive in map(Archive, debs)
        if not all(reproduced(archive.text(script)) for script in ("preinst", "postinst"))
    )


def reproduced(script: str) -> bool:
    if script and not re.match(r"#! ?(/usr)?/bin/(ba|da)?sh\b", script):
        return False
    return all(_is_ignored(arguments) or alternative(arguments) for arguments in commands(script))


def commands(script: str) -> Iterator[list[str]]:
    """Gives each simple command's arguments, in every branch. A line that can't be split stays whole."""
    for line in script.replace("\\\n", " ").splitlines():
        plain = _CASE_LABEL.sub("", _LOOKUP.sub("", _HARMLESS.sub("", line)))
        # shlex would take the # in $# or ${x#y} for a comment, and hide the rest of the line.
        lexer = shlex.shlex(re.sub(r"(?<=[^\s#])#", "%", plain), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            tokens = list(lexer)
        except ValueError:
            yield [line]
            continue
        arguments: list[str] = []
        for token in (*tokens, ";"):
            if token in (";", ";;", "&&", "||", "|", "&"):
                if arguments:
                    yield arguments
                arguments = []
            elif arguments or token not in _KEYWORDS:
                arguments.append(token)


def _is_ignored(arguments: list[str]) -> bool:
    writes_or_runs = any(one in (">", ">>", "(") or "`" in one or "$(" in one for one in arguments)
    pair = tuple(argument for argument in arguments if argument != "--quiet")[:2]
    return (arguments[0] in _IGNORED or pair in _IGNORED_PAIRS) and not writes_or_runs


def alternative(arguments: list[str]) -> Alternative | None:
    """Reads what an `update-alternatives --install` registers, if it is spelled out with no variable."""
    match [argument for argument in arguments if argument != "--quiet"]:
        case ["update-alternatives", "--install", path, name, target, priority, *rest]:
            groups = [rest[start : start + 4] for start in range(0, len(rest), 4)]
            are_followers = all(group[0] == "--slave" and len(group) == 4 for group in groups)
            if are_followers and re.fullmatch("-?[0-9]{1,9}", priority):
                links = [Link(path, name, target), *(Link(*group[1:]) for group in groups)]
                if all(map(_is_literal, links)):
                    return Alternative(links[0], int(priority), tuple(links[1:]))
    return None


def _is_literal(link: Link) -> bool:
    plain = all(_PLAIN.match(argument) for argument in (link.path, link.name, link.target))
    return plain and link.path[0] == link.target[0] == "/" and "/" not in link.name
