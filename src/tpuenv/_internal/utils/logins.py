"""Addresses whose credentials are variables, like `https://${USER}:${TOKEN}@host/simple`.

Only that form is ever stored. The values are read from the environment when a connection is made.
"""

import re
from urllib.parse import quote

from tpuenv._internal.utils import credentials, variables
from tpuenv._internal.utils.variables import VARIABLE

# The second form is a password with a bare slash in it. Digits and a slash after the colon are a port.
_USERINFO = re.compile(r"(?<=://)([^/\s]+|[^/\s:@\[]+:(?!\d*/)[^\s@]{1,200})@")
_ADDRESS = re.compile(r"(?<![\w+.-])([\w+.-]+)://\S+")
_PARAMETER = re.compile(r"(?<=[?&#])(?:([\w.-]+)=)?([^&#?\s'\"`]+)")
_SECRET_PARAMETER = re.compile(
    r"(?i)token|key(?!word)|credential|secret|passw|signature|authorization|jwt"
    r"|(^|[_.-])(sig|auth|pass|pwd|pw)($|[_.-])"
)
_PLAIN_PARAMETER = re.compile(
    r"(?i)sha\d*|md5|blake\w*|hash|checksum|egg|subdirectory|ref|rev|revision|commit|version|\w*id|file\w*|path"
)
# Cloudsmith, Gemfury and Anaconda also take a token as a part of the path.
_IN_PATH = re.compile(
    r"(://dl\.cloudsmith\.io/(?!public/|basic/)|\.fury\.io/(?=[\w-]{16,}/[\w-]+/?(?:\s|$))|anaconda\.org/t/)[\w-]+"
)


def _hidden_parameter(found: re.Match[str]) -> str:
    name, value = found[1] or "", found[2]
    if VARIABLE.fullmatch(value):
        return found[0]
    is_random = credentials.looks_random(value) and not _PLAIN_PARAMETER.fullmatch(name)
    if not (is_random or _SECRET_PARAMETER.search(name)):
        return found[0]
    return f"{name}={credentials.HIDDEN}" if name else credentials.HIDDEN


def _without_tokens(url: str) -> str:
    url = _IN_PATH.sub(rf"\1{credentials.HIDDEN}", url)
    return _PARAMETER.sub(_hidden_parameter, url)


def redact(text: str) -> str:
    """Drops the login from every URL in `text`, and hides whatever else is known to be a secret."""
    text = _USERINFO.sub("", variables.concealed(text))
    return credentials.hide(_ADDRESS.sub(lambda found: _without_tokens(found[0]), text))


def holds_secret(text: str) -> bool:
    """Says whether an address in `text` has a password or a token written out, in any of its parts."""
    for found in _ADDRESS.finditer(f"https://{text}" if VARIABLE.match(text) else text):
        url, login = split(found[0])
        # Only HTTP takes a token in place of the user's name.
        may_be_secret = ":" in login or found[1].lower().endswith(("http", "https"))
        if may_be_secret and is_secret(login):
            return True
        if _without_tokens(url) != url or credentials.in_text(found[0]):
            return True
    return False


def split(url: str) -> tuple[str, str]:
    """Gives the address without its login, and the login. An SSH address keeps its user."""
    found = _USERINFO.search(url)
    if not found or ("ssh://" in url and ":" not in found[1]):
        return url, ""
    return url[: found.start()] + url[found.end() :], found[1]


def is_secret(login: str) -> bool:
    """Says whether a password, or a token that stands alone, is written out instead of named."""
    user, _, password = login.partition(":")
    return bool(VARIABLE.sub("", password or user))


def join(url: str, login: str) -> str:
    return url.replace("://", f"://{login}@", 1) if login else url


def expanded(url: str, login: str) -> str:
    """Gives the address with its login, and with each variable replaced by its value."""
    values = {name: variables.value(name, redact(url)) for name in VARIABLE.findall(login)}
    # CI gives an empty value for a secret that it withholds, and some indexes then deny having any package.
    if values and not any(values.values()):
        raise variables.empty(list(values)[-1], redact(url))
    return join(variables.filled(url), VARIABLE.sub(lambda found: quote(values[found[1]], safe=""), login))
