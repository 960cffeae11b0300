"""A hash of the code that decides what goes into a layer or a prefix."""

from functools import cache
from pathlib import Path

import zstandard
from zlib_ng import zlib_ng

from tpuenv._internal.utils import files

_PACKAGE = Path(__file__).parents[1]
_WRITERS = ("archive", "conda", "debian", "layers", "model", "oci", "prefix", "sdist", "utils", "wheel")


@cache
def code_hash() -> str:
    """Every cache key of made files includes this, so that none of them outlives a change to the code."""
    sources = [path for name in _WRITERS for path in sorted((_PACKAGE / name).rglob("*.py"))]
    compressors = f"{zlib_ng.ZLIBNG_VERSION} {zstandard.ZSTD_VERSION}".encode()
    return files.digest(compressors + b"".join(path.read_bytes() for path in sources))
