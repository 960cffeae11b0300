"""The file of the target that `new` writes. If it exists, only what `new` itself put there is replaced.

To tell that from the user's settings, the file ends with a checksum of each value that `new` worked out.
"""

import datetime
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import msgspec
import tomli
import tomli_w
import tomlkit
from tomlkit.exceptions import TOMLKitError

from tpuenv._internal.model import target
from tpuenv._internal.model.target import TargetFile
from tpuenv._internal.requirements import listing
from tpuenv._internal.utils import files, user_files
from tpuenv.errors import InputError

Table = dict[str, Any]
_TITLE = "# Checksums of the values that `tpuenv new` worked out. Its --overwrite replaces only those."
_FOOTER = re.compile(rf"\n?^(?:{re.escape(_TITLE)}|# derived:((?: [0-9a-f]{{8}})+)) *$", re.MULTILINE)
# TOML has four kinds of string, and a # inside one starts no comment.
_STRINGS = (r'"""(?:\\.|[^\\])*?"{3,5}', r"'''.*?'{3,5}", r'"(?:\\.|[^"\\])*"', r"'[^']*'")
_STRING_OR_COMMENT = re.compile("|".join([*_STRINGS, r"(#[^\n]*)"]), re.DOTALL)


class TargetDocument:
    def __init__(self, path: Path) -> None:
        # An unreadable file is an error, since replacing it could lose settings.
        self._content = target.read(path) if path.is_file() else TargetFile()
        self._data = path.read_bytes() if path.is_file() else b""
        self._text = files.as_text(self._data)
        self._derived = set(" ".join(_FOOTER.findall(self._text)).split())
        self.output = user_files.claim(path, self._data.__eq__, False, "Check that file, and run this again.")

    @property
    def settings(self) -> TargetFile:
        """What the user has set, without the parent and the dependencies, which each `new` is given."""
        kept: Table = {}
        for key, value in _table(self._content).items():
            own = [item for item in _items(value) if _checksum(key, item) not in self._derived]
            if len(own) == len(_items(value)):
                kept[key] = value
            elif own:
                kept[key] = type(value)(own)
        # In a file that `new` didn't write and that points at no files, `requirements` has the dependencies.
        is_plain = not (self._content.requirements_from or self._derived)
        kept.pop("requirements" if is_plain else "requirements-from", None)
        kept.pop("extends", None)
        return msgspec.convert(kept, TargetFile)

    def rewritten(self, content: TargetFile, chosen: TargetFile) -> bytes:
        """Gives the file changed to say `content`. `chosen` is the part of that which the user chose."""
        new = _table(content)
        text = self._edited(new) if self._data else tomli_w.dumps(new)
        own = set(_checksums(_table(chosen)))
        if derived := [one for one in _checksums(new) if one not in own]:
            lines = (f"# derived: {line}" for line in textwrap.wrap(" ".join(derived), 98))
            text = "\n".join([text.rstrip("\n"), "", _TITLE, *lines, ""])
        return (text.replace("\n", "\r\n") if b"\r\n" in self._data else text).encode()

    def differences(self, content: TargetFile) -> Iterator[str]:
        """Says which settings were kept, and which of the dependencies are gone."""
        if kept := keys(self.settings):
            yield f"The target keeps its settings: {', '.join(kept)}."
        before = (*self._content.requirements_from, *self._content.requirements)
        now = {*content.requirements_from, *content.requirements}
        if gone := [one for one in before if one not in now]:
            yield f"The target no longer names {listing.some(gone)}."

    def _edited(self, new: Table) -> str:
        """Gives the present text changed to say `new`. The result is read back, to be sure that it does."""
        with suppress(TOMLKitError, tomli.TOMLDecodeError):
            text = _edit(_FOOTER.sub("", self._text).rstrip("\n") + "\n", _table(self._content), new)
            read_back = {_normalised(key): value for key, value in tomli.loads(text, parse_float=str).items()}
            if _table(msgspec.convert(read_back, TargetFile)) == new:
                return text
        raise InputError(
            f"{self.output.path} can't be rewritten with its settings kept.",
            "Write its tables plainly, as [name] with one key a line.",
        )


def _edit(before: str, old: Table, new: Table) -> str:
    """Changes the values that differ, and keeps every comment."""
    document = tomlkit.parse(before)
    spellings = {_normalised(key): key for key in document}
    added: Table = {}
    for key in old | new:
        if old.get(key) == new.get(key):
            continue
        if key in spellings or isinstance(new[key], dict):
            _set(document, spellings.get(key, key), new.get(key))
        else:
            added[key] = new[key]
    text = document.as_string()
    # A comment that stood beside a removed value gets a line of its own.
    orphans = Counter(_comments(before)) - Counter(_comments(text))
    comments = "".join(f"{comment}\n" for comment in orphans.elements())
    end = _end_of_keys(text)
    return text[:end] + comments + tomli_w.dumps(added) + text[end:]


def keys(content: TargetFile) -> list[str]:
    """Names the settings that are there."""
    return [key for key in _table(content) if key != "format"]


def _table(content: TargetFile) -> Table:
    """Gives the settings that differ from their defaults, even by `false` or `[]`, with no item twice."""
    values = msgspec.to_builtins(content, builtin_types=(datetime.date,))
    defaults = msgspec.to_builtins(TargetFile())
    table = {}
    for key, value in values.items():
        if key == "format" or value != defaults[key]:
            table[key] = list(dict.fromkeys(value)) if isinstance(value, list | tuple) else value
    return table


def _items(value: Any) -> list[Any]:
    """Splits a value into the parts that each have a checksum."""
    if isinstance(value, dict):
        return list(value.items())
    return value if isinstance(value, list) and value else [value]


def _checksum(key: str, item: object) -> str:
    return files.digest(files.canonical([key, item]))[-8:]


def _checksums(table: Table) -> Iterator[str]:
    return (_checksum(key, item) for key, value in table.items() for item in _items(value))


def _comments(text: str) -> list[str]:
    return [comment.rstrip() for comment in _STRING_OR_COMMENT.findall(text) if comment]


def _normalised(key: str) -> str:
    return key.lower().replace("_", "-")


def _end_of_keys(text: str) -> int:
    """Finds where a top-level key goes. tomlkit would put it between a table and the comment above it."""
    masked = _STRING_OR_COMMENT.sub(lambda found: ("#" if found[1] else "x") * len(found[0]), text)
    first_table = re.search(r"^([ \t]*#*\n){0,100}[ \t]*\[", masked, re.MULTILINE)
    return first_table.start() if first_table else len(text)


def _set(table: Any, key: str, value: Any) -> None:
    """Changes as little as it can, so that comments stay beside the entries that stay."""
    present = table.get(key)
    if value is None:
        del table[key]
    elif isinstance(value, dict) and present is not None:
        for name in [*present, *value]:
            if present.get(name) != value.get(name):
                _set(present, name, value.get(name))
    elif isinstance(value, list) and present is not None and _comments(present.as_string()):
        changes = SequenceMatcher(None, present.unwrap(), value, autojunk=False).get_opcodes()
        for change, start, end, new_start, new_end in reversed(changes):
            if change != "equal":
                for place in reversed(range(start, end)):
                    del present[place]
                for item in reversed(value[new_start:new_end]):
                    present.insert(start, item)
    elif isinstance(value, list):
        table[key] = tomlkit.parse(tomli_w.dumps({"list": value}))["list"]
    else:
        table[key] = value
