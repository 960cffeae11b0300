"""The messages in a structured log: JSON lines, an exported array of entries, or logfmt.

The records are not parsed whole. Each service nests the message under keys of its own, and people paste
an export that is cut off, or mixed with plain lines.
"""

import json
import re

from tpuenv._internal.logs import margins

MAX_NESTING = 3
"""A container's runtime wraps the program's own JSON in a record, and a log service wraps that."""
_JSON_START = r'[\s\ufeff,\[{]{0,80}"[^"]{1,80}"\s*:'
_LOGFMT_START = r'(?:[\w.]{1,40}=(?:"[^"]{0,80}"|[^\s"]{0,80}) ){0,9}(?:msg|message)="'
_START = re.compile(f"{_JSON_START}|{_LOGFMT_START}")
# This is a quoted string, which may be cut off, and then the colon that would make it a key.
_STRING = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)(?:"|\\?$)(\s*:)?')
# A time, an id or a level has no space, no escape and no pin.
_IS_MESSAGE = re.compile(r"[ \\]|==\d")
_WARNING = re.compile(r'(?i)(?:severity|level|levelname)"?\s*[:=]\s*"?warn')


def is_record(line: str) -> bool:
    return bool(_START.match(margins.strip(line)))


def unpack(text: str) -> str:
    """Puts each record's messages in its place, as the program printed them.

    The other fields follow at the end, where they break up no traceback. They may name the machine.
    """
    fields: list[str] = []
    for _ in range(MAX_NESTING):
        if '":' not in text and '="' not in text:
            break
        lines = text.split("\n")
        text = "\n".join(
            _messages(line, fields) if '"' in line and is_record(line) else line for line in lines
        )
    return "\n".join([text, *fields])


def _messages(record: str, fields: list[str]) -> str:
    """Gives the record's messages, and adds the rest of it to `fields`. One with no message stays."""
    messages: list[str] = []

    def take(found: re.Match[str]) -> str:
        is_key = found[2]
        if is_key or not _IS_MESSAGE.search(found[1]):
            return found[0]
        messages.append(_decoded(found[1]).removesuffix("\n"))
        return '""'

    rest = _STRING.sub(take, record)
    if not messages:
        return record
    fields.append(rest)
    # The level tells what a program only warned of from what stopped it.
    level = "WARNING: " if _WARNING.search(rest) and "==" not in messages[0] else ""
    return "\n".join(level + message for message in messages)


def _decoded(escaped: str) -> str:
    try:
        text: str = json.loads(f'"{escaped}"', strict=False)
    except ValueError:
        return escaped
    # Python logs a file name that isn't UTF-8 with half a surrogate pair, which can't be printed.
    return text.encode(errors="replace").decode()
