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
_DISTINCTIVE = 8
"""A value of this length is hidden wherever it stands. A shorter one may be an ordinary word."""
_read: set[str] = set()
"""The variables whose values were put into an address, and so may come back in a message."""


def value(name: str, shown: str) -> str:
    """Gives a variable's value. `shown` is the address that needs it, for the error if it isn't set."""
    if name not in os.environ:
        raise InputError(f"{shown} needs the variable {name}, which is not set.", "Export it.")
    return os.environ[name]


def empty(name: str, shown: str) -> InputError:
    return InputError(f"{shown} needs the variable {name}, which is empty.", "Set it.")


def filled(address: str) -> str:
    """Replaces each variable in an address with its value. `logins.expanded` does so for a login.

    The address must come from the user: one from a server could name any variable, and get its value.
    """

    def value_of(found: re.Match[str]) -> str:
        if not (text := value(found[1], address).strip()):
            raise empty(found[1], address)
        _read.add(found[1])
        # A value that ends with a slash must not double the one that follows it.
        return text.rstrip("/") if address.startswith("/", found.end()) else text

    url = VARIABLE.sub(value_of, address)
    if url != address and not _is_valid(url, needs_scheme=bool(VARIABLE.match(address))):
        names = " and ".join(VARIABLE.findall(address))
        raise InputError(f"With the value of {names}, {address} is not an address.", "Check that value.")
    return url


def _is_valid(url: str, needs_scheme: bool) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return False
    return url.isprintable() and (parts.scheme in ("http", "https") or not needs_scheme)


def _with_names(text: str, names: Iterable[str]) -> str:
    """Puts each variable in place of its value."""
    spellings: dict[str, str] = {}
    for name in names:
        if plain := os.environ.get(name, "").strip().strip("/"):
            spellings |= dict.fromkeys((plain, quote(plain), quote(plain, safe="")), f"${{{name}}}")
    if not spellings:
        return text
    # The longest goes first, since one value may hold another.
    patterns = [_pattern(spelling) for spelling in sorted(spellings, key=len, reverse=True)]
    return re.sub("|".join(patterns), lambda found: spellings[found[0]], text)


def _pattern(spelling: str) -> str:
    """Matches a long value anywhere, and a short one only as a whole part of a path or a query."""
    escaped = re.escape(spelling)
    return escaped if len(spelling) >= _DISTINCTIVE else rf"(?<=[/=]){escaped}(?![\w.+-])"


def _revealing_parts(names: Iterable[str]) -> Iterator[str]:
    """Gives the parts of the values that would reveal something by themselves: a host, a login or a token."""
    for name in names:
        text = os.environ.get(name, "")
        yield from re.findall(r"://(?:[^/]*@)?([^/?#]+)", text.lower())
        yield from (part for part in re.split(r"[/:@?&=.]", text) if len(part) >= _DISTINCTIVE)


def concealed(text: str) -> str:
    """Takes the values that were read, and their revealing parts, out of a message."""
    names = sorted(_read)
    text = _with_names(text, names)
    for part in _revealing_parts(names):
        text = text.replace(part, credentials.HIDDEN)
    return text


def _relative_to(url: str, address: str) -> str:
    """Spells `url` from the address's last variable on, like `${INDEX}/../files/x.whl`."""
    base = address.partition("?")[0]
    before, brace, after = base.rpartition("}")
    base = before + brace + after.partition("/")[0]
    parts = urlsplit(url)
    path = posixpath.relpath(parts.path or "/", urlsplit(filled(base)).path or "/")
    return f"{base}/{path}" + (f"?{parts.query}" if parts.query else "")


def _normalised(url: str) -> tuple[str, ...]:
    """Gives what two spellings of one address share, whatever their logins."""
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower(), posixpath.normpath(parts.path), parts.query


def _reveals_a_value(stored: str, filename: str, address: str) -> bool:
    for part in _revealing_parts(VARIABLE.findall(address)):
        # A package may be named after a team, so only a token counts in the file's own name.
        is_public = part in address or (part in filename and not credentials.looks_random(part))
        if not is_public and part.lower() in stored.lower():
            return True
    return False


def as_stored(url: str, address: str) -> str:
    """Spells a file's address, which the index at `address` gave, with names in place of the values."""
    # An index must not be able to name a variable, whose value we would then send to it.
    url = url.replace("${", "%24%7B")
    if not (names := VARIABLE.findall(address)):
        return url
    # The relative spelling is for a file beside the index, whose address holds only a part of a value.
    for spelling in (url, _relative_to(url, address)):
        path, mark, query = spelling.partition("?")
        folder, _, filename = path.rpartition("/")
        stored = f"{_with_names(folder, names)}/{filename}{mark}{_with_names(query, names)}"
        is_same_file = _normalised(filled(stored)) == _normalised(url)
        if is_same_file and not _reveals_a_value(stored, filename, address):
            return stored
    raise InputError(
        f"{address} lists a file at an address that has a part of {' or '.join(names)} in it.",
        "Write the address out, with a variable for each secret alone, like https://host/${TOKEN}/simple.",
    )
