"""A Dockerfile's text, split into instructions as Docker's own parser splits it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tpuenv.errors import InputError

_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|\$\{[^}$]*\}|\S)+""")
_DOCUMENT = re.compile(r"""\d*<<(-?)\s*(["']?)([A-Za-z_][\w.-]*)\2""")


@dataclass(frozen=True)
class Document:
    """A here-document."""

    name: str
    line: int
    text: str
    is_literal: bool


@dataclass(frozen=True)
class Instruction:
    line: int
    keyword: str
    flags: tuple[tuple[str, str], ...]
    """Options like `--from=build`, each with its value."""
    text: str
    documents: tuple[Document, ...]

    @property
    def words(self) -> list[str]:
        """The words as they are written, with their quotes."""
        return _WORD.findall(self.text)

    @property
    def listed(self) -> list[str] | None:
        """The words of an instruction that is written as a list in JSON."""
        try:
            found = json.loads(self.text)
        except (ValueError, RecursionError):
            return None
        return found if isinstance(found, list) and all(isinstance(x, str) for x in found) else None


def of(name: str, text: str) -> Iterator[Instruction]:
    directive = re.match(r"(?i)(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*(\S)", text)
    escape = directive[1] if directive else "\\"
    lines = enumerate(text.split("\n"), 1)
    pieces: list[str] = []
    for number, line in lines:
        # Docker passes over comments and blank lines inside a continued line too.
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not pieces:
            first = number
        is_continued = line.rstrip().endswith(escape)
        pieces.append(line.rstrip()[:-1] if is_continued else line)
        if not is_continued:
            yield _instruction(name, first, "".join(pieces), lines)
            pieces = []
    if "".join(pieces).strip():
        yield _instruction(name, first, "".join(pieces), lines)


def _instruction(name: str, number: int, text: str, lines: Iterator[tuple[int, str]]) -> Instruction:
    keyword, rest = [*text.split(None, 1), ""][:2]
    flags = []
    while flag := re.match(r"--([\w-]+)=?(\S*)\s*", rest):
        flags.append((flag[1], flag[2]))
        rest = rest[flag.end() :]
    documents = []
    words = _WORD.findall(re.sub(r"(?<!<)(<<-?)\s+", r"\1", rest))
    for word in words if keyword.upper() in ("RUN", "COPY", "ADD") else ():
        if opening := _DOCUMENT.fullmatch(word):
            documents.append(_document(f"{name}:{number}", opening, lines))
    return Instruction(number, keyword.upper(), tuple(flags), rest.strip(), tuple(documents))


def _document(origin: str, opening: re.Match[str], lines: Iterator[tuple[int, str]]) -> Document:
    dash, quote, marker = opening.groups()
    body: list[str] = []
    for number, line in lines:
        line = line.lstrip("\t") if dash else line
        if line.rstrip() == marker:
            return Document(marker, number - len(body), "".join(body), bool(quote))
        body.append(f"{line}\n")
    raise InputError(f"{origin}: the here-document never ends.", f"Add a line that says only {marker}.")
