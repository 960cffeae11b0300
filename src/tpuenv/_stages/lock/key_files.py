"""Whether a file holds a key, by its name or by its content."""

import re
from pathlib import Path
from typing import IO

from tpuenv._formats import archives
from tpuenv._ground.util import credentials, files, ui

MAX_READ = 16 << 20
"""Only this many bytes of a file are searched."""
_BY_NAME = re.compile(
    r"(.*\.)?env|\.env\..*|\.envrc|[._]netrc|\.pypirc|\.pgpass|\.git-credentials|\.?htpasswd"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_[\w-]+)?|.*\.(p12|pfx|jks|keystore|ppk|key|keytab)|.*(key|private).*\.pem"
    r"|(.*[._-])?(service[._-]account|client[._-]secrets?|credentials)([._-].*)?\.json"
    r"|(kaggle|token|sa[._-]key)\.json|credentials|secrets?\.(json|toml|ya?ml)|(hf[._-]|\.)?token"
)
_HARMLESS_NAME = re.compile(r"(^|[._-])(example|sample|template|dist|schema|truststore|cacerts)([._-]|$)")
_PUBLIC = re.compile(r"-----BEGIN ((\w+ )?PUBLIC KEY|CERTIFICATE)|^(ssh-(rsa|ed25519)|ecdsa-sha2-\w+) AAAA")
# A private key in DER starts with version 0, and then names its algorithm or gives its modulus.
_DER = re.compile(rb"\x30(\x82..|\x81.|.)\x02\x01\x00(\x30.\x06|\x02\x82)", re.DOTALL)
_GOOGLE_LOGIN = re.compile(r'"(private_key|refresh_token)"\s*:\s*"[^"]')
_GOOGLE_KIND = re.compile(r'"type"\s*:\s*"(service_account|authorized_user)"')
_LOGIN = re.compile(r"://[\w.%+-]{1,99}:([\w.%+~!*=-]{1,200})@([\w.-]+)")
_PLACEHOLDER = re.compile(r"(?i)pass|pwd|secret|token|key|your|xxx|\*\*\*|^%\w$|^.{1,3}$")
_NO_REAL_HOST = re.compile(r"(?i)^[^.]*$|^127\.|(^|\.)example(\.|$)")
_BOMS = (b"\xff\xfe", b"\xfe\xff")


def _by_content(data: bytes, text: str) -> str:
    if _DER.match(data):
        return "a private key"
    if _GOOGLE_KIND.search(text) and _GOOGLE_LOGIN.search(text):
        return "Google credentials"
    for password, host in _LOGIN.findall(text):
        # Manuals and tests are full of addresses like https://user:password@example.com.
        if not (_PLACEHOLDER.search(password) or _NO_REAL_HOST.search(host)):
            return "an address with a password"
    return credentials.in_text(text)


def _is_named_as_key(name: str) -> bool:
    return bool(_BY_NAME.fullmatch(name.lower())) and not _HARMLESS_NAME.search(name.lower())


def fault(path: Path, names: tuple[str, ...]) -> str:
    """Says why the file is taken for a secret, if it is. `names` are all that it goes by, links included."""
    if not path.is_file():
        return _by_name(names)
    for name, member in archives.first_members(path, names[0], MAX_READ):
        if found := _of_stream(member, (name.rpartition("/")[2],)):
            return f"has {ui.brief(name)} in it, which {found}"
    with path.open("rb") as stream:
        return _of_stream(stream, names)


def _by_name(names: tuple[str, ...]) -> str:
    return "is named as a file of secrets" if any(map(_is_named_as_key, names)) else ""


def _of_stream(stream: IO[bytes], names: tuple[str, ...]) -> str:
    data = stream.read(files.CHUNK)
    # Weights and other binary files hold no text to search.
    is_binary = b"\0" in data and not data.startswith(_BOMS)
    if not is_binary:
        data += stream.read(MAX_READ - len(data))
    # Every sign of a key is in ASCII, which UTF-16 pads with NULs.
    text = "" if is_binary else data.replace(b"\0", b"").decode("latin-1")
    if kind := _by_content(data, text):
        return f"holds {kind}"
    is_public = any(name.lower().endswith((".pem", ".key")) for name in names) and _PUBLIC.search(text)
    return "" if is_public or not data.strip() else _by_name(names)
