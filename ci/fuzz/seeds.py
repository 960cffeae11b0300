"""The sound inputs from which each harness starts."""

import json
from pathlib import Path

from ci.fuzz import packing
from tpuenv._internal.debian import loader

_SAMPLES = Path(__file__).with_name("samples")
_CERTIFICATE = Path(__file__).parents[2] / "tests/stored/certificate-1.json"


def of(name: str) -> list[bytes]:
    if name == "certificates":
        return _certificates()
    samples = [path.read_bytes() for path in sorted(_SAMPLES.glob(f"{name}*"))]
    if name == "elf":
        return [*samples, loader.cache(["/usr/lib/libz.so.1", "/usr/lib/libc.so.6"])]
    if name == "wheel":
        return [*samples, *(packing.zipped(packing.members(sample)) for sample in samples)]
    if name == "debian":
        return [*samples, *(packing.deb(packing.members(sample)) for sample in samples)]
    return [*samples, samples[0].decode().encode("utf-16")]


def _certificates() -> list[bytes]:
    """Gives the stored certificate, and a short one that failed."""
    failed = json.loads(_CERTIFICATE.read_bytes())
    check = {"name": "import:jax", "status": "failed", "level": "simulated"}
    check["message"] = "ImportError: cannot import name 'KeyArray' from 'jax.random'"
    failed["predicate"] |= {"level": "failed", "checks": [check], "layers": []}
    failed["predicate"]["versions"] = {"python": "3.10.1", "jax": "0.4.23", "scipy": "1.13.0"}
    return [_CERTIFICATE.read_bytes(), json.dumps(failed).encode()]
