"""A hash of the code that writes a cached thing, so that the thing is made again when that code changes."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import zstandard
from zlib_ng import zlib_ng

from tpuenv._internal.utils import files

_ROOT = Path(__file__).parents[1]
_PACKAGE = "tpuenv._internal"
PLUMBING = (
    "cache",
    "network",
    "layers.making",
    "utils.logins",
    "utils.parallel",
    "utils.process",
    "utils.ui",
)
"""These modules and packages fetch, store, schedule and report. None of them decides what is written."""
# Parsing the modules would cost a build with nothing to do a tenth of a second.
_IMPORT = re.compile(rf"^ *from {re.escape(_PACKAGE)}\.(\S+) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def code_hash(writer: str, besides: tuple[str, ...] = ()) -> str:
    """Hashes the module with the `__name__` `writer`, and all that it imports, however indirectly.

    `besides` names more modules to leave out, because the cache key holds all that they contribute.
    """
    compressors = [zlib_ng.ZLIBNG_VERSION, zstandard.ZSTD_VERSION]
    found = sources(writer.removeprefix(f"{_PACKAGE}."), (*PLUMBING, *besides))
    return files.digest(files.canonical([compressors, found]))


def sources(writer: str, left_out: tuple[str, ...]) -> dict[str, str]:
    """Gives the text of each module that is hashed, by a name like `layers.plan`."""
    found: dict[str, str] = {}
    pending = [writer]
    while pending:
        module = pending.pop()
        if module not in found and not any(f"{module}.".startswith(f"{name}.") for name in left_out):
            found[module] = _path(module).read_text("utf-8")
            pending += _imports(found[module])
    return found


def _path(module: str) -> Path:
    return _ROOT / f"{module.replace('.', '/')}.py"


def _imports(text: str) -> Iterator[str]:
    for origin, names in _IMPORT.findall(text):
        candidates = [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
        yield from (candidate for candidate in candidates if _path(candidate).is_file())
