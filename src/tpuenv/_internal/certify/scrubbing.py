"""Removes the secrets from data that is to leave this machine."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from tpuenv._internal.model.certificate import Check
from tpuenv._internal.utils import credentials, logins

_SHORTEST_SECRET = 4
"""Replacing every run of fewer characters would leave little to read."""
# A program's output is cut to its end, which may leave a key's lines without their header.
_LINE_OF_A_KEY = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9+/]{60,}={0,2}")
# An image's reference or a proxy has no scheme before its login, and a digest follows an @ too.
_BARE_LOGIN = re.compile(r"(?<![\w./:@-])[\w.-]{1,100}:[^\s@]{1,200}@(?!sha256:)")
_LONG_TOKEN = re.compile(r"[\w.+=-]{20,}")
_PART_LENGTH = 8
"""A long token that was cut short is recognised by this many characters of its start or its end."""


def _secret_values(environ: Mapping[str, str]) -> Iterator[str]:
    for name, value in environ.items():
        is_token = "/" not in value and credentials.looks_random(value)
        # A commit's hash looks like a token too, and hiding one costs little.
        if is_token or credentials.in_variable(name, value):
            yield from value.splitlines()
        for word in value.split():
            _, login = logins.split(word)
            user, _, password = login.partition(":")
            yield from (password or user, unquote(password or user))


class Scrubber:
    """Hides text that looks like a secret, and the values of the given variables that hold secrets."""

    def __init__(self, *environs: Mapping[str, str]) -> None:
        values = {value.strip() for environ in environs for value in _secret_values(environ)}
        # The longest goes first, since a secret may hold a shorter one.
        self._values = sorted((x for x in values if len(x) >= _SHORTEST_SECRET), key=len, reverse=True)
        self._parts = [
            re.compile(rf"{re.escape(x[:_PART_LENGTH])}[\w.+=-]*|\A\S*{re.escape(x[-_PART_LENGTH:])}")
            for x in self._values
            if _LONG_TOKEN.fullmatch(x)
        ]

    def text(self, text: str) -> str:
        if credentials.in_text(text) == "a private key":
            return f"{credentials.HIDDEN} (left out, since it holds a private key)"
        for value in self._values:
            text = text.replace(value, credentials.HIDDEN)
        for part in self._parts:
            text = part.sub(credentials.HIDDEN, text)
        text = _BARE_LOGIN.sub(f"{credentials.HIDDEN}@", logins.redact(text))
        lines = map(_line, text.split("\n"))
        # A variable or a path may hold bytes that aren't UTF-8, which JSON can't.
        return "\n".join(lines).encode(errors="backslashreplace").decode()

    def data(self, value: Any) -> Any:
        """Scrubs each text within lists and dicts."""
        if isinstance(value, dict):
            return {key: self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def check(self, check: Check) -> Check:
        return replace(check, message=self.text(check.message), evidence=self.data(check.evidence))


def _line(line: str) -> str:
    """Drops a line that still has a login, as in a header or an option, since its end isn't known."""
    has_secret = credentials.in_variable("", line) or _LINE_OF_A_KEY.fullmatch(line.strip())
    return credentials.HIDDEN if has_secret else line
