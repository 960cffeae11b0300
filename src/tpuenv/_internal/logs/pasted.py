"""The text in whatever people paste or save: a log, a list, a notebook, pip's JSON or a certificate."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from tpuenv._internal.logs import margins, records, versions
from tpuenv._internal.model import certificate
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.utils import files
from tpuenv.errors import InputError

MAX_DOCUMENT = 128 << 20
MAX_REPEATS = 32
"""Lines that differ only in their digits are read this many times, unless they give versions."""
_MAX_SHAPES = 100_000
_LONG_LINE = 20_000
_STRETCH = re.compile(r".{1,400}\S{0,200}")
_NOTEBOOK = re.compile(r'\s*\{\s*"(?:cells|metadata|nbformat\w*)"\s*:')
_CERTIFICATE = re.compile(r'\s*\{\s*"(?:_type|subject|predicate|predicateType)"\s*:')
# pip, uv and conda list packages as flat objects. A log's entries have a time or a message too.
_PIP_JSON = re.compile(
    r'\s*\[\s*\{(?=[^{}]{0,999}"name"\s*:)(?=[^{}]{0,999}"version"\s*:)'
    r'(?![^{}]{0,999}"(?:message|msg|time|timestamp)"\s*:)'
)
_ESCAPES = re.compile(
    r"(?:\x1b|\\x1b|\\u001b|\ufffd)\[[0-9;?]{0,30}[A-Za-z]|\[[0-9]{1,2}(?:;[0-9]{1,3}){0,4}m"
)
# Files that were joined or appended to have BOMs and NULs in the middle, and web pages add invisible marks.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u00a0\r", "''\"\" \n", "\0\ufeff\u200b\u200e\u200f\x1a")
_NO_DIGITS = str.maketrans("", "", "0123456789")
Text = str | list[str]


class _Data(msgspec.Struct):
    plain: Text = msgspec.field(name="text/plain", default="")


class _Output(msgspec.Struct):
    text: Text = ""
    data: _Data | None = None
    ename: str = ""
    evalue: str = ""
    traceback: list[str] = []


class _Cell(msgspec.Struct):
    cell_type: str = ""
    source: Text = ""
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]
    metadata: dict[str, msgspec.Raw] = {}


class _Listed(msgspec.Struct):
    name: str
    version: str


def of_file(name: str) -> Iterator[str | Certificate]:
    """`-` is standard input. A log may hold any bytes, so those that can't be decoded are replaced."""
    with files.open_text(Path(name), errors="replace") as stream:
        yield from of_stream(stream, "Standard input" if name == files.STDIN else name)


def of_stream(stream: IO[str], source: str) -> Iterator[str | Certificate]:
    """Gives plain text in pieces, so that a log of any size fits in memory. A document is parsed whole."""
    piece = _next_piece(stream).lstrip("\ufeff")
    # A rotated log may start with many NULs. One among the first letters means that this is no text.
    if "\0" in piece[:12].lstrip("\0"):
        raise files.not_text(source)
    if is_document(piece):
        yield _document(piece + stream.read(MAX_DOCUMENT), source)
        return
    while piece:
        yield piece
        piece = _next_piece(stream)


def is_document(start: str) -> bool:
    """Says whether a text starts as a notebook, a certificate or pip's JSON does."""
    is_notebook = _NOTEBOOK.match(start) and '"cells"' in start
    return bool(is_notebook or _is_certificate(start) or _PIP_JSON.match(start))


def _is_certificate(start: str) -> bool:
    return bool(_CERTIFICATE.match(start)) and "https://in-toto" in start


def _next_piece(stream: IO[str]) -> str:
    """A piece ends with a whole line, unless that line is longer than a piece."""
    return stream.read(files.CHUNK) + stream.readline(files.CHUNK)


def _document(text: str, source: str) -> str | Certificate:
    if len(text) > MAX_DOCUMENT:
        raise InputError(
            f"{source} is over {MAX_DOCUMENT >> 20} MB of JSON.", "Paste the failing output instead."
        )
    if _is_certificate(text):
        return certificate.decode(text, source)
    try:
        return _pins(text) if _PIP_JSON.match(text) else "\n".join(_notebook(text))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{source} is damaged JSON: {error}.", "Save it again, or paste its text.") from None


def _pins(text: str) -> str:
    """Writes pip's JSON as a freeze. What follows it stays, such as pip's notice of a new release."""
    text = text.lstrip()
    data, end = json.JSONDecoder().raw_decode(text)
    rows = msgspec.convert(data, list[_Listed])
    pins = "".join(f"{row.name}=={row.version}\n" for row in rows)
    return pins.encode(errors="replace").decode() + text[end:]


def _notebook(text: str) -> Iterator[str]:
    notebook = msgspec.json.decode(text, type=_Notebook)
    # This first line tells doctor that the report is from a notebook, and from which service.
    yield " ".join(["ipykernel", *notebook.metadata.keys() & {"kaggle", "colab"}])
    for cell in notebook.cells:
        if cell.cell_type in ("markdown", "raw", "heading"):
            continue
        yield "".join(cell.source)
        for output in cell.outputs:
            yield "".join(output.text or (output.data.plain if output.data else ""))
            yield "\n".join([*output.traceback, f"{output.ename}: {output.evalue}" if output.ename else ""])


def code_cells(text: str, source: str) -> dict[int, str]:
    """Gives a notebook's code by the numbers of its cells. Any other text has none."""
    if not _NOTEBOOK.match(text):
        return {}
    try:
        cells = msgspec.json.decode(text, type=_Notebook).cells
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{source} is damaged JSON: {error}.", "Save it again.") from None
    return {number: "".join(cell.source) for number, cell in enumerate(cells, 1) if cell.cell_type == "code"}


def _plain(text: str) -> str:
    """Gives what the program printed, out of any JSON records, and without colours and curly quotes."""
    if '"version"' in text:
        text = "\n".join(map(_as_pins, text.split("\n")))
    return _ESCAPES.sub("", records.unpack(text)).translate(_PLAIN)


def _as_pins(line: str) -> str:
    """Writes pip's JSON as a freeze, where it is one line of a log."""
    if '"version"' in line and _PIP_JSON.match(bare := margins.strip(line)):
        # A line that was cut off is read as any other text.
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            return _pins(bare)
    return line


def new_lines(
    text: str, counts: dict[int, int], is_wanted: Callable[[str], bool] = versions.is_entry
) -> Iterator[str]:
    """Gives the plain lines, and leaves out the repeats of a training log, unless they are wanted.

    A line's shape is the line without its digits. `counts` remembers how often each shape has come.
    """

    def holds_wanted(record: str) -> bool:
        return any(map(is_wanted, _plain(record).split("\n")))

    if len(counts) > _MAX_SHAPES:
        counts.clear()
    if '":' in text:
        # Unpacking a record is slow, so the repeats among them are left out first.
        text = "\n".join(_without_repeats(text, counts, holds_wanted, kind=1))
    lines = _without_repeats(_plain(text), counts, is_wanted)
    return (_shortened(line, counts, is_wanted) if len(line) > _LONG_LINE else line for line in lines)


def _shortened(line: str, counts: dict[int, int], is_wanted: Callable[[str], bool]) -> str:
    """Leaves out the repeats within one line, as of a training log that has lost its line breaks."""
    return "".join(_without_repeats("\n".join(_STRETCH.findall(line)), counts, is_wanted, kind=2))


def _without_repeats(
    text: str, counts: dict[int, int], is_wanted: Callable[[str], bool], kind: int = 0
) -> Iterator[str]:
    """Drops the lines whose shape has come too often. `kind` keeps the counts of the passes apart."""
    shapes = (hash(shape) + kind for shape in text.translate(_NO_DIGITS).split("\n"))
    for line, shape in zip(text.split("\n"), shapes, strict=True):
        count = counts.get(shape, 0)
        if line and count < MAX_REPEATS:
            # Lines of a package list may differ only in their digits, so their count stops below the limit.
            if count < MAX_REPEATS - 1 or not is_wanted(line):
                counts[shape] = count + 1
            yield line
