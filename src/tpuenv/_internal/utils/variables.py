"""Variables in an address, like `https://host/${TOKEN}/simple`. Only their names are ever stored or shown.

This is the one place that reads their values.
"""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, urlsplit

from tpuenv._internal.utils import credentials
from tpuenv.errors import InputError

VARIABLE = re.compile(r"\$\{(\w+)\}")
_TELLING = 8
"""A text of this length is taken for the value wherever it stands. A shorter one may be an ordinary word."""
_read: set[str] = set()
"""The variables whose values were put into an address, and so may come back in a message."""


def value(name: str, shown: str) -> str:
    """`shown` is the address that needs it, for the message."""
    if name not in os.environ:
        raise InputError(f"{shown} needs the variable {name}, which is not set.", "Export it.")
    return os.environ[name]


def empty(name: str, shown: str) -> InputError:
    return InputError(f"{shown} needs the variable {name}, which is empty.", "Set it.")


def filled(address: str) -> str:
    """Puts the values into an address that has no login of its own. Give it none that a server wrote."""

    def one(found: re.Match[str]) -> str:
        if not (text := value(found[1], address).strip()):
            raise empty(found[1], address)
        _read.add(found[1])
        return text.rstrip("/") if address.startswith("/", found.end()) else text

    url = VARIABLE.sub(one, address)
    if url != address and not _is_sound(url, is_whole=bool(VARIABLE.match(address))):
        names = " and ".join(VARIABLE.findall(address))
        raise InputError(f"With the value of {names}, {address} is not an address.", "Check that value.")
    return url


def _is_sound(url: str, is_whole: bool) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return False
    return url.isprintable() and (parts.scheme in ("http", "https") or not is_whole)


def _with_names(text: str, names: Iterable[str]) -> str:
    """Puts each variable in place of its value."""
    spellings: dict[str, str] = {}
    for name in names:
        if plain := os.environ.get(name, "").strip().strip("/"):
            spellings |= dict.fromkeys((plain, quote(plain), quote(plain, safe="")), f"${{{name}}}")
    # The longest goes first, since one value may hold another.
    patterns = [
        re.escape(x) if len(x) >= _TELLING else rf"(?<=[/=]){re.escape(x)}(?![\w.+-])"
        for x in sorted(spellings, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), lambda found: spellings[found[0]], text) if patterns else text


def _pieces(names: Iterable[str]) -> Iterator[str]:
    """Gives the parts of the values that would tell something by themselves: a host, a login or a token."""
    for name in names:
        text = os.environ.get(name, "")
        yield from re.findall(r"://(?:[^/]*@)?([^/?#]+)", text.lower())
        yield from (piece for piece in re.split(r"[/:@?&=.]", text) if len(piece) >= _TELLING)


def concealed(text: str) -> str:
    """Takes the values that were read, and their telling parts, out of a message."""
    names = sorted(_read)
    text = _with_names(text, names)
    for piece in _pieces(names):
        text = text.replace(piece, credentials.HIDDEN)
    return text


def _from_address(url: str, address: str) -> str:
    """Spells `url` as a way from the part of the address that has the variables."""
    place = address.partition("?")[0]
    head = place[: place.rfind("}") + 1] + place.rpartition("}")[2].partition("/")[0]
    parts = urlsplit(url)
    way = posixpath.relpath(parts.path or "/", urlsplit(filled(head)).path or "/")
    return f"{head}/{way}" + (f"?{parts.query}" if parts.query else "")


def _place(url: str) -> tuple[str, ...]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower(), posixpath.normpath(parts.path), parts.query


def as_stored(url: str, address: str) -> str:
    """Spells a file's address, which the index at `address` gave, with names in place of the values."""
    # An index must not be able to name a variable, whose value we would then send to it.
    url = url.replace("${", "%24%7B")
    if not (names := VARIABLE.findall(address)):
        return url
    for way in (url, _from_address(url, address)):
        path, mark, query = way.partition("?")
        folder, _, file = path.rpartition("/")
        stored = f"{_with_names(folder, names)}/{file}{mark}{_with_names(query, names)}"
        # A package may be named after a team, so only a token counts in the file's own name.
        telling = [
            x for x in _pieces(names) if x not in address and (x not in file or credentials.looks_random(x))
        ]
        if _place(filled(stored)) == _place(url) and not any(x.lower() in stored.lower() for x in telling):
            return stored
    raise InputError(
        f"{address} lists a file at an address that has a part of {' or '.join(names)} in it.",
        "Write the address out, with a variable for each secret alone, like https://host/${TOKEN}/simple.",
    )
