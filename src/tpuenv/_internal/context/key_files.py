"""Whether a file holds a key or a token: by its name, or by its content in any encoding."""

import base64
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import msgspec

from tpuenv._internal.archive import nested
from tpuenv._internal.utils import credentials, files, parallel, ui

_BY_NAME = re.compile(
    r"(.*\.)?env|\.env\..*|\.envrc|[._]netrc|\.pypirc|\.pgpass|\.git-credentials|\.?htpasswd"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_[\w-]+)?|.*\.(p12|pfx|jks|keystore|ppk|key|keytab)|.*(key|private).*\.pem"
    r"|(.*[._-])?(service[._-]account|client[._-]secrets?|credentials)([._-].*)?\.json"
    r"|(kaggle|token|sa[._-]key)\.json|credentials|secrets?\.(json|toml|ya?ml)|(hf[._-]|\.)?token"
)
_HARMLESS_NAME = re.compile(r"(^|[._-])(example|sample|template|dist|schema|truststore|cacerts)([._-]|$)")
_OF_A_COPY = re.compile(r"(\.(gz|bz2|xz|lzma|zst|bak|old|orig)|~){1,4}$")
_PUBLIC = re.compile(rb"-----BEGIN ((\w+ )?PUBLIC KEY|CERTIFICATE)|^(ssh-(rsa|ed25519)|ecdsa-sha2-\w+) AAAA")
_NAMED = "is named as a file of secrets"

_OVERLAP = 1 << 13
"""Each piece is searched with this much of the one before, so that a cut hides nothing."""
_SHORTEST = 16
"""No sign of a secret has fewer characters."""
# This turns each character of ASCII text into 1, and every other byte but NUL into 2.
_KINDS = bytes(0 if byte == 0 else 1 if 32 <= byte < 127 or byte in b"\t\n\r" else 2 for byte in range(256))
_RUN = re.compile(b"\1+")
# UTF-16 and UTF-32 pad ASCII with NULs.
_WIDE = (b"\1\0" * _SHORTEST, b"\1\0\0\0" * _SHORTEST)
# A private key in DER starts with version 0, and then names its algorithm or gives its modulus.
_DER = re.compile(rb"\x30(\x82..|\x81.|.)\x02\x01\x00(\x30.\x06|\x02\x82)", re.DOTALL)
_GOOGLE_LOGIN = re.compile(r'"(private_key|refresh_token)"\s*:\s*"[^"]')
_GOOGLE_KIND = re.compile(r'"type"\s*:\s*"(service_account|authorized_user)"')
_LOGIN = re.compile(r"://[\w.%+-]{1,99}:([\w.%+~!*=-]{1,200})@([\w.-]+)")
_PLACEHOLDER = re.compile(r"(?i)pass|pwd|secret|token|key|your|xxx|\*\*\*|^%\w$|^.{1,3}$")
_NO_REAL_HOST = re.compile(r"(?i)^[^.]*$|^127\.|(^|\.)example(\.|$)")
_TOOLS_LOGINS = [
    re.compile(r'"auths"\s*:\s*\{\s*"[^"]{1,200}"\s*:\s*\{[^{}]{0,400}"auth"\s*:\s*"[\w+/]{16}'),
    re.compile(r'"username"\s*:\s*"[\w-]{1,99}"\s*,\s*"key"\s*:\s*"[0-9a-f]{32}"'),
]
# A notebook is JSON, in which a line break or a colour's code would stand right against a token.
_ESCAPED_SPACE = re.compile(r"\\(?:[nrt]|u001b\[[\d;]{0,20}m)")
_ESCAPED_SIGN = re.compile(r'\\\\{0,7}(["/])')
# Deployment files often hold a whole file of JSON in base64.
_ENCODED_JSON = [re.compile(start + r"[A-Za-z0-9+/]{40,}") for start in ("ewog", "ew0K", "eyJ")]


class Verdict(msgspec.Struct, frozen=True):
    """What a file's content says, whatever the file is called."""

    fault: str = ""
    members: dict[str, str] = {}
    """Each of an archive's members that is taken for a secret, with the reason."""
    is_blank: bool = False
    is_public: bool = False
    """Whether it holds a certificate or a public key."""


def _is_named_as_key(name: str) -> bool:
    name = _OF_A_COPY.sub("", name)
    return bool(_BY_NAME.fullmatch(name)) and not _HARMLESS_NAME.search(name)


def fault(verdict: Verdict, names: Iterable[str]) -> str:
    """Says why the file itself is taken for a secret, if it is. `names` are all that it goes by."""
    if verdict.fault or verdict.is_blank:
        return verdict.fault
    suspect = [name for name in map(str.lower, names) if _is_named_as_key(name)]
    is_public = verdict.is_public and all(".pem" in name or ".key" in name for name in suspect)
    return _NAMED if suspect and not is_public else ""


def within(member: str, reason: str) -> str:
    return f"has {ui.brief(member)} in it, which {reason}"


def _of_part(part: nested.Part) -> Verdict:
    if part.obstacle:
        return Verdict(f"{part.obstacle}, and so can't be searched")
    kind, start = search(part.content)
    is_public = bool(_PUBLIC.search(start[:8192]))
    return Verdict(kind and f"holds {kind}", is_blank=not start.strip(), is_public=is_public)


def examine(path: Path) -> Verdict:
    members: dict[str, str] = {}
    try:
        for part in nested.parts(path):
            verdict = _of_part(part)
            if not part.trail:
                return verdict
            # A tar archive's names may be bytes that JSON can't hold.
            outer, *inner = (name.encode(errors="backslashreplace").decode() for name in part.trail)
            if reason := fault(verdict, [posixpath.basename(part.trail[-1])]):
                for name in reversed(inner):
                    reason = within(name, reason)
                members.setdefault(outer, reason)
    except nested.TooLarge:
        return Verdict("unpacks to more than can be searched")
    return Verdict(members=members)


def _narrow(data: bytes, kinds: bytes) -> Iterator[bytes]:
    """Gives the runs of text among binary data, as `strings` does."""
    end = 0
    while (start := kinds.find(b"\1" * _SHORTEST, end)) >= 0 and (run := _RUN.match(kinds, start)):
        end = run.end()
        yield data[start:end]


def _text(data: bytes) -> str:
    if b"\0" not in data:
        return data.decode("latin-1")
    kinds = data.translate(_KINDS)
    runs = list(_narrow(data, kinds))
    if any(wide in kinds for wide in _WIDE):
        runs.append(data.replace(b"\0", b""))
    return b"\0".join(runs).decode("latin-1")


def _in_plain(text: str) -> str:
    if _GOOGLE_KIND.search(text) and _GOOGLE_LOGIN.search(text):
        return "Google credentials"
    for password, host in _LOGIN.findall(text):
        # Manuals and tests are full of addresses like https://user:password@example.com.
        if not (_PLACEHOLDER.search(password) or _NO_REAL_HOST.search(host)):
            return "an address with a password"
    if any(pattern.search(text) for pattern in _TOOLS_LOGINS):
        return "a login for Docker or Kaggle"
    if kind := credentials.in_text(text):
        return kind
    name = credentials.assigned_secret(text)
    return name and f"a value for {name}"


def _in_text(text: str) -> str:
    text = _ESCAPED_SIGN.sub(r"\1", _ESCAPED_SPACE.sub("\n", text))
    encoded = [run for pattern in _ENCODED_JSON for run in pattern.findall(text)]
    decoded = b"\0".join(base64.b64decode(run[: len(run) // 4 * 4]) for run in encoded)
    return _in_plain(text) or (_in_plain(decoded.decode("latin-1")) if decoded else "")


def search(stream: IO[bytes]) -> tuple[str, bytes]:
    """Names the first kind of secret in the stream, if it has one. It also gives the stream's start."""
    start = piece = stream.read(files.CHUNK)
    if _DER.match(start):
        return "a private key", start
    before = b""
    while piece:
        parallel.checkpoint()
        if kind := _in_text(_text(before + piece)):
            return kind, start
        before, piece = piece[-_OVERLAP:], stream.read(files.CHUNK)
    return "", start
