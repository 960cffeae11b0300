"""The trust store, as `update-ca-certificates` leaves it: one bundle, and a link by each subject's hash."""

import base64
import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from tpuenv._internal.archive.entries import Entry, file, symlink
from tpuenv.errors import FaultError

_SHIPPED = "/usr/share/ca-certificates/"
_CERTS = "/etc/ssl/certs"
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)
_SEQUENCE, _SET, _UTF8, _VERSION = 0x30, 0x31, 0x0C, 0xA0
_ENCODINGS = {_UTF8: "utf-8", 0x1C: "utf-32-be", 0x1E: "utf-16-be"} | dict.fromkeys(
    (0x13, 0x14, 0x16, 0x1A), "latin-1"
)


def entries(sources: Mapping[str, bytes]) -> Iterator[Entry]:
    paths = sorted(path for path in sources if path.startswith(_SHIPPED) and path.endswith(".crt"))
    if not paths:
        return
    yield file("/etc/ca-certificates.conf", "".join(f"{path.removeprefix(_SHIPPED)}\n" for path in paths))
    bundle = b"".join(sources[path].removesuffix(b"\n") + b"\n" for path in paths)
    yield file(f"{_CERTS}/ca-certificates.crt", bundle)
    by_hash: dict[str, list[bytes]] = defaultdict(list)
    for path in paths:
        name = posixpath.basename(path).removesuffix(".crt").translate(str.maketrans(" ,()", "__==")) + ".pem"
        yield symlink(f"{_CERTS}/{name}", path)
        try:
            certificate = base64.b64decode(_PEM.findall(sources[path])[0])
            hashed = subject_hash(certificate)
        except (IndexError, ValueError):
            raise FaultError(f"{path} is not a certificate.", "Run `tpuenv lock --upgrade-os`.") from None
        if certificate not in by_hash[hashed]:
            yield symlink(f"{_CERTS}/{hashed}.{len(by_hash[hashed])}", name)
            by_hash[hashed].append(certificate)


def subject_hash(certificate: bytes) -> str:
    """Gives the name under which OpenSSL looks for a DER certificate. Other data raises ValueError."""
    ((_, whole),) = _split(certificate)
    (_, signed), _, _ = _split(whole)
    _serial, _algorithm, _issuer, _validity, subject, *_ = (
        body for tag, body in _split(signed) if tag != _VERSION
    )
    canonical = b"".join(
        _join(_SET, b"".join(sorted(_fold(attribute) for _, attribute in _split(part))))
        for _, part in _split(subject)
    )
    return hashlib.sha1(canonical, usedforsecurity=False).digest()[3::-1].hex()


def _fold(attribute: bytes) -> bytes:
    """Normalises text as OpenSSL does: UTF-8, ASCII letters in lower case, and no runs of spaces."""
    identifier, (tag, value) = _split(attribute)
    if tag in _ENCODINGS:
        tag, value = _UTF8, b" ".join(value.decode(_ENCODINGS[tag]).encode().lower().split())
    return _join(_SEQUENCE, _join(*identifier) + _join(tag, value))


def _split(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Gives the tag and the body of each DER value in a row."""
    while data:
        tag, size = data[:2]
        start = 2
        if size & 0x80:
            start += size & 0x7F
            size = int.from_bytes(data[2:start], "big")
        if start + size > len(data):
            raise ValueError("a value is cut short")
        yield tag, data[start : start + size]
        data = data[start + size :]


def _join(tag: int, body: bytes) -> bytes:
    if len(body) < 0x80:
        return bytes((tag, len(body))) + body
    size = len(body).to_bytes((len(body).bit_length() + 7) // 8, "big")
    return bytes((tag, 0x80 | len(size))) + size + body
