"""The sound inputs from which each harness starts, and the archives that are made from them.

An archive is made from a flat text, so that a mutation reaches the members and doesn't stop at a checksum.
In the text, a line `=== NAME` starts each member, and `=== NAME -> TARGET` is a link.
"""

import io
import json
import tarfile
import zipfile
from pathlib import Path

from tpuenv._internal.debian import loader

_SAMPLES = Path(__file__).with_name("samples")
_CERTIFICATE = Path(__file__).parents[2] / "tests/stored/certificate-1.json"
MARK = b"=== "


def of(name: str) -> list[bytes]:
    if name == "certificates":
        return _certificates()
    samples = [path.read_bytes() for path in sorted(_SAMPLES.glob(f"{name}*"))]
    if name == "elf":
        return [*samples, loader.cache(["/usr/lib/libz.so.1", "/usr/lib/libc.so.6"])]
    if name == "wheel":
        return [*samples, *(zipped(members(sample)) for sample in samples)]
    if name == "debian":
        return [*samples, *(deb(members(sample)) for sample in samples)]
    return [*samples, samples[0].decode().encode("utf-16")]


def _certificates() -> list[bytes]:
    """Gives the stored certificate, and a short one that failed."""
    failed = json.loads(_CERTIFICATE.read_bytes())
    check = {"name": "import:jax", "status": "failed", "level": "simulated"}
    check["message"] = "ImportError: cannot import name 'KeyArray' from 'jax.random'"
    failed["predicate"] |= {"level": "failed", "checks": [check], "layers": []}
    failed["predicate"]["versions"] = {"python": "3.10.1", "jax": "0.4.23", "scipy": "1.13.0"}
    return [_CERTIFICATE.read_bytes(), json.dumps(failed).encode()]


def members(data: bytes) -> dict[str, bytes]:
    parts = (part.partition(b"\n") for part in (b"\n" + data).split(b"\n" + MARK)[1:])
    return {name.decode(errors="surrogateescape"): content for name, _, content in parts}


def zipped(files: dict[str, bytes]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for number, (name, content) in enumerate(files.items()):
            method = zipfile.ZIP_STORED if number % 2 else zipfile.ZIP_DEFLATED
            info = zipfile.ZipInfo(name.encode(errors="replace").decode().lstrip("\0") or "unnamed")
            archive.writestr(info, content, method)
    return stream.getvalue()


def _tar(files: dict[str, bytes]) -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if " -> " in name:
                info.name, _, info.linkname = name.partition(" -> ")
                info.type = tarfile.LNKTYPE if info.linkname.startswith("./") else tarfile.SYMTYPE
            else:
                info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    # The zeros that fill a tar's last record would only give the fuzzer more bytes that change nothing.
    return stream.getvalue()[: archive.offset]


def deb(files: dict[str, bytes]) -> bytes:
    """Members whose names start with `./` are the data, and the others are control files."""
    data = {name: content for name, content in files.items() if name.startswith("./")}
    control = {name: content for name, content in files.items() if name not in data}
    parts = {"debian-binary": b"2.0\n", "control.tar": _tar(control), "data.tar": _tar(data)}
    packed = b"!<arch>\n"
    for name, content in parts.items():
        packed += f"{name:16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(content):<10}`\n".encode() + content
    return packed
