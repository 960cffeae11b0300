"""Editing the text of one valid TOML array, from its `[` to its `]`.

tomlkit's own arrays move comments, and lose a comma where a comment follows the last value.
"""

import re

_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}'
    r"|'''.*?'{3,5}"
    r'|"(?:\\.|[^"\\])*"'
    r"|'[^']*'|#[^\n]*|[\[\]{},]|[^\s\[\]{},#'\"]+",
    re.DOTALL,
)
_INDENT = "    "


def _values(source: str) -> list[tuple[int, int, int | None]]:
    """Gives where each value starts and ends, and where the comma after it is, if it has one."""
    found: list[tuple[int, int, int | None]] = []
    depth, start, end = 0, 0, 0
    for token in _TOKEN.finditer(source, 1, len(source) - 1):
        if token[0] == "," and not depth:
            found.append((start, end, token.start()))
            start = 0
        elif not token[0].startswith("#"):
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            start, end = start or token.start(), token.end()
    return [*found, (start, end, None)] if start else found


def _line_start(source: str, position: int) -> int:
    return source.rfind("\n", 0, position) + 1


def _quoted(text: str, like: str) -> str:
    """Quotes the text as its neighbour is. Single quotes also spare a marker's double ones a backslash."""
    if ('"' in text or like.startswith("'")) and "'" not in text:
        return f"'{text}'"
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def append(source: str, text: str) -> str:
    if not (values := _values(source)):
        if "\n" not in source:
            return f"[{_quoted(text, '')}]"
        closing = _line_start(source, len(source))
        return f"{source[:closing]}{_INDENT}{_quoted(text, '')},\n{source[closing:]}"
    start, end, comma = values[-1]
    value, before = _quoted(text, source[start:end]), source[_line_start(source, start) : start]
    if before.strip():
        return f"{source[:end]}, {value}{source[end:]}"
    line_end = source.find("\n", comma or end)
    if line_end < 0:
        return f"{source[:end]},\n{before}{value}{source[end:]}"
    # The new line goes below the last value's comment, and ends in a comma only if that line did.
    if comma:
        return f"{source[:line_end]}\n{before}{value},{source[line_end:]}"
    return f"{source[:end]},{source[end:line_end]}\n{before}{value}{source[line_end:]}"


def replace(source: str, position: int, text: str) -> str:
    start, end, _ = _values(source)[position]
    return source[:start] + _quoted(text, source[start:end]) + source[end:]


def delete(source: str, position: int) -> str:
    """A value that has a line to itself takes that line with it, and so the comment beside it."""
    values = _values(source)
    start, end, comma = values[position]
    head = source[:start]
    tail = source[end:] if comma is None else source[end:comma].lstrip(" \t") + source[comma + 1 :]
    line_start, rest = _line_start(source, start), re.match(r"[ \t]*(#.*)?\n", tail)
    if rest and not head[line_start:].strip():
        return head[:line_start] + tail[rest.end() :]
    if comma is None and position and head.rstrip(" \t").endswith(","):
        return head.rstrip(" \t").removesuffix(",") + tail
    return head.rstrip(" \t") + tail if rest else head + tail.lstrip(" \t")
