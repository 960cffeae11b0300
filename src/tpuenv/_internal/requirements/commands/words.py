"""The shell's words: quotes, variables and substitutions. What can't be known is marked as `unknown`."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tpuenv._internal.model.target import MAX_REQUIREMENT
from tpuenv._internal.requirements.commands import unknown
from tpuenv._internal.requirements.commands.flow import Flow
from tpuenv._internal.requirements.commands.state import TooLong, Value
from tpuenv._internal.utils import credentials

MAX_LENGTH = 1 << 20
_MAX_TRIMMED = 500
_NAME = r"[A-Za-z_]\w*|\d+|[@*#?$!-]"
_SIMPLE = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!-])")
_BRACED = re.compile(rf"(?s)([#!]?)({_NAME})(?:\[([@*]|\d+)\])?(:?[-=+?]|##?|%%?|//?|\^\^|,,|$)(.*)")
_WHOLE_LIST = re.compile(r'"\$(?:@|\{@\}|\{(\w+)\[@\]\})"')
_PLAIN = re.compile(r"""(?s).[^\\'"`$]*""")
_BRACKETS = {"(": ")", "{": "}"}


@dataclass(frozen=True)
class _Piece:
    text: str
    is_split: bool = False
    """Whether a space in it starts a new word, as in an unquoted variable."""
    variable: str = ""


def concealed(name: str, value: str, before: str, after: str) -> str:
    """Gives a variable's value, or its mark if it may be a secret where it stands between these texts."""
    if credentials.in_variable(name, value[:MAX_REQUIREMENT]):
        return unknown.variable(name)
    is_mixed = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    if not (is_mixed and re.fullmatch(r"[\w+=-]{12,}", value)):
        return value
    # A commit looks like a token too, but it follows `@` or `#`, or stands in a file's name.
    is_in_place = re.search(r"://[^/\s]*(/[^@#\s]*)?\Z", before[-MAX_REQUIREMENT:])
    is_in_name = re.match(r"[^/?\s]*\.(whl|zip|tar\.gz)", after[:MAX_REQUIREMENT])
    return unknown.variable(name) if is_in_place and not is_in_name else value


def _closing(text: str, start: int) -> int:
    """Finds the bracket that closes the one at `start`, or else the text's end."""
    opening, depth, quote = text[start], 0, ""
    for found in re.compile(r"""\\.|['"(){}]""").finditer(text, start):
        sign = found[0]
        if sign in "'\"" and quote in ("", sign):
            quote = "" if quote else sign
        elif not quote:
            depth += (sign == opening) - (sign == _BRACKETS[opening])
            if not depth:
                return found.start()
    return len(text)


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """Does `${X#pattern}` and `${X%pattern}`. A doubled sign removes as much as it can."""
    lengths = range(len(value) + 1)
    for length in reversed(lengths) if len(operator) == 2 else lengths:
        cut = length if "#" in operator else len(value) - length
        gone, kept = (value[:cut], value[cut:]) if "#" in operator else (value[cut:], value[:cut])
        if fnmatch.fnmatchcase(gone, pattern):
            return kept
    return value


class Words:
    """`output_of` runs the commands of a `$(...)`, and gives what they print."""

    def __init__(self, flow: Flow, output_of: Callable[[str], str]) -> None:
        self._flow, self._output_of = flow, output_of

    @property
    def _variables(self) -> dict[str, Value]:
        return self._flow.state.variables

    def fields(self, raws: Iterable[str]) -> list[str]:
        """Gives the arguments that a command's words become."""
        return [field for raw in raws for field in self._fields(raw)]

    def _fields(self, raw: str) -> list[str]:
        if found := _WHOLE_LIST.fullmatch(raw):
            name = found[1] or "@"
            listed = self._variables.get(name, unknown.variable(name) if found[1] else ())
            return [listed] if isinstance(listed, str) else [concealed(name, x, "", "") for x in listed or ()]
        fields: list[list[str]] = [[]]
        for piece in self._joined(raw, False):
            first, *others = re.split(r"[ \t\n]+", piece.text) if piece.is_split else [piece.text]
            fields[-1] += [first] if first or not piece.is_split else []
            fields += [[other] if other else [] for other in others]
        return ["".join(field) for field in fields if field]

    def text(self, raw: str, is_document: bool = False) -> str:
        """Gives a word that isn't split, or a here-document, whose quotes are plain characters."""
        return "".join(piece.text for piece in self._joined(raw, is_document))

    def _joined(self, raw: str, is_document: bool) -> Iterator[_Piece]:
        if not is_document and re.match("~(/|$)", raw):
            raw = "${HOME}" + raw[1:]
        pieces, before, length = list(self._pieces(raw, is_document)), "", 0
        for piece, following in zip(pieces, [*pieces[1:], _Piece("")], strict=False):
            length += len(piece.text)
            if length > MAX_LENGTH:
                raise TooLong
            if piece.variable:
                piece = _Piece(concealed(piece.variable, piece.text, before, following.text), piece.is_split)
            before = (before + piece.text)[-MAX_REQUIREMENT:]
            yield piece

    def _pieces(self, raw: str, is_document: bool) -> Iterator[_Piece]:
        at, is_quoted = 0, is_document
        while at < len(raw):
            sign, following, end = raw[at], raw[at + 1 : at + 2], at + 1
            if sign == "\\":
                is_escape = not is_quoted or following in ("$`\\\n" if is_document else '$`\\\n"')
                if following != "\n":
                    yield _Piece(following if is_escape else sign + following)
                end = at + 2
            elif sign == "'" and not is_quoted:
                end = (raw + "'").index("'", at + 1) + 1
                yield _Piece(raw[at + 1 : end - 1])
            elif sign == '"' and not is_document:
                is_quoted = not is_quoted
                yield _Piece("")
            elif sign == "`":
                end = (raw + "`").index("`", at + 1) + 1
                yield _Piece(self._output_of(raw[at + 1 : end - 1]), not is_quoted)
            elif sign == "$" and following == "(":
                end = _closing(raw, at + 1) + 1
                is_sum = raw.startswith("$((", at)
                text = unknown.output("expr") if is_sum else self._output_of(raw[at + 2 : end - 1])
                yield _Piece(text, not is_quoted)
            elif sign == "$" and following == "{":
                end = _closing(raw, at + 1) + 1
                name, text = self._braced(raw[at + 2 : end - 1])
                yield _Piece(text, not is_quoted, name)
            elif simple := _SIMPLE.match(raw, at):
                end = simple.end()
                yield _Piece(self._braced(simple[1])[1], not is_quoted, simple[1])
            else:
                end = next(_PLAIN.finditer(raw, at)).end()
                yield _Piece(raw[at:end])
            at = end

    def _value(self, name: str, index: str | None) -> str | None:
        """Gives None for a variable that is unset. One that the file never mentions gives its mark."""
        arguments = self._variables.get("@")
        if name in "@*#":
            return str(len(arguments or ())) if name == "#" else " ".join(arguments or ())
        if name.isdigit() and name != "0" and arguments is not None:
            return next(iter(arguments[int(name[:9]) - 1 :]), None)
        value = self._variables.get(name, unknown.variable(name))
        if not isinstance(value, tuple):
            return value
        return " ".join(value) if index in ("@", "*") else next(iter(value[int((index or "0")[:9]) :]), None)

    def _braced(self, inside: str) -> tuple[str, str]:
        """Gives the name and the value of what stands between `${` and `}`."""
        found = _BRACED.fullmatch(inside)
        if not found:
            return "", unknown.output("expr")
        prefix, name, index, operator, rest = found.groups()
        value = self._value(name, index)
        if prefix == "!" and not index and re.fullmatch(r"\w+", value or ""):
            name, prefix = str(value), ""
            value = self._value(name, None)
        if prefix == "#" and index and isinstance(listed := self._variables.get(name), tuple):
            return name, str(len(listed)) if not unknown.is_in("".join(listed)) else unknown.output("expr")
        if prefix:
            return "", unknown.output("expr")
        if not operator:
            return name, value or ""
        if operator[-1] in "-=+?":
            return name, self._or_default(name, value, operator, rest)
        return name, self._edited(value or "", operator, rest)

    def _or_default(self, name: str, value: str | None, operator: str, rest: str) -> str:
        # A default is the file's own word on what holds when nobody sets the variable.
        is_mentioned = name in self._variables or (name.isdigit() and "@" in self._variables)
        is_set = is_mentioned and value is not None and bool(value or ":" not in operator)
        if operator.endswith("+"):
            is_known = is_mentioned and not unknown.is_in(value or "")
            return (self.text(rest) if is_set else "") if is_known else unknown.variable(name)
        if is_set or operator.endswith("?"):
            return value or ""
        default = self.text(rest)
        if operator.endswith("="):
            self._variables[name] = default
        return default

    def _edited(self, value: str, operator: str, rest: str) -> str:
        rest = self.text(rest) if "\\" not in rest else unknown.output("expr")
        if unknown.is_in(value + rest) or len(value) > _MAX_TRIMMED:
            return unknown.output("expr")
        if operator in ("^^", ",,"):
            return value.upper() if operator == "^^" else value.lower()
        if operator[0] in "#%":
            return _trimmed(value, operator, rest)
        old, _, new = rest.partition("/")
        if not old or re.search(r"^[#%]|[*?\[]", old):
            return unknown.output("expr")
        return value.replace(old, new, -1 if operator == "//" else 1)
