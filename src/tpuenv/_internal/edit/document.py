"""A user's text file, which is written back in its own encoding and with its own line ends."""

import codecs
import difflib
import json
import re
from collections import Counter
from pathlib import Path

from tpuenv._internal.utils import files
from tpuenv.errors import InputError

_END = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
# The mark of UTF-32 starts like that of UTF-16, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


class Document:
    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data = path, data
        self._mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        self._encoding = _MARKS.get(self._mark) or json.detect_encoding(data[:4])
        try:
            # A comment in a Windows code page is no UTF-8, and its bytes are carried through as they are.
            self._raw = data.removeprefix(self._mark).decode(self._encoding, "surrogateescape")
            self._encode(self._raw)
        except UnicodeError:
            raise files.not_text(path) from None
        self.text = _END.sub("\n", self._raw)
        """The content, with every line end as a line feed."""

    def with_text(self, text: str) -> "Document":
        """A line that stays keeps its end, and a new one gets the end that the file has most."""
        ends = Counter(_END.findall(self._raw))
        usual = max(ends, key=ends.__getitem__, default="\n")
        raw, old, new = (_LINE.findall(one) for one in (self._raw, self.text, text))
        lines = [line.replace("\n", usual) for line in new]
        if len(ends) > 1:
            for start, place, size in difflib.SequenceMatcher(None, old, new).get_matching_blocks():
                lines[place : place + size] = raw[start : start + size]
        try:
            return Document(self.path, self._mark + self._encode("".join(lines)))
        except UnicodeError:
            raise InputError(
                f"{self.path} can't hold that text.", "Write the requirement in UTF-8."
            ) from None

    def _encode(self, text: str) -> bytes:
        return text.encode(self._encoding, "surrogateescape" if self._encoding == "utf-8" else "strict")
