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
    return [found for words in commands(archive.text("postinst")) if (found := alternative(words))]


def skipped_scripts(debs: Sequence[Path]) -> list[str]:
    """The packages with an install script that does more than we reproduce. In doubt, one is named."""
    return sorted(
        archive.name
        for archive in map(Archive, debs)
        if not all(reproduced(archive.text(script)) for script in ("preinst", "postinst"))
    )


def reproduced(script: str) -> bool:
    if script and not re.match(r"#! ?(/usr)?/bin/(ba|da)?sh\b", script):
        return False
    return all(_is_ignored(words) or alternative(words) for words in commands(script))


def commands(script: str) -> Iterator[list[str]]:
    """Each simple command's words, whichever branch it is in. A line that can't be split is one word."""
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
        words: list[str] = []
        for token in (*tokens, ";"):
            if token in (";", ";;", "&&", "||", "|", "&"):
                if words:
                    yield words
                words = []
            elif words or token not in _KEYWORDS:
                words.append(token)


def _is_ignored(words: list[str]) -> bool:
    writes_or_runs = any(word in (">", ">>", "(") or "`" in word or "$(" in word for word in words)
    pair = tuple(word for word in words if word != "--quiet")[:2]
    return (words[0] in _IGNORED or pair in _IGNORED_PAIRS) and not writes_or_runs


def alternative(words: list[str]) -> Alternative | None:
    """What an `update-alternatives --install` registers, when it is spelled out with no variable."""
    match [word for word in words if word != "--quiet"]:
        case ["update-alternatives", "--install", path, name, target, priority, *rest]:
            groups = [rest[start : start + 4] for start in range(0, len(rest), 4)]
            if re.fullmatch("-?[0-9]{1,9}", priority) and all(
                g[0] == "--slave" and len(g) == 4 for g in groups
            ):
                links = [Link(path, name, target), *(Link(*group[1:]) for group in groups)]
                if all(map(_is_literal, links)):
                    return Alternative(links[0], int(priority), tuple(links[1:]))
    return None


def _is_literal(link: Link) -> bool:
    plain = all(_PLAIN.match(word) for word in (link.path, link.name, link.target))
    return plain and link.path[0] == link.target[0] == "/" and "/" not in link.name
