"""Times the work that no builder can avoid: unpacking, hashing and byte-compiling, on all cores.

Nothing is compressed or written. This shares no code with the build, but has the same fast inflater.
"""

import hashlib
import io
import marshal
import subprocess
import tarfile
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO

import zstandard
from debian.arfile import ArFile
from zlib_ng import zlib_ng

from tpuenv._internal.conda.interpreter import interpreter
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files, parallel

_COMPILE = """
import gc, marshal, sys
gc.disable()
for source in marshal.loads(sys.stdin.buffer.read()):
    try:
        marshal.dumps(compile(source, "", "exec"))
    except (SyntaxError, ValueError):
        pass
"""


def _members(path: Path, name: str) -> Iterator[tuple[str, IO[bytes] | None]]:
    if name.endswith(".whl"):
        zipfile.zlib = zlib_ng  # type: ignore[attr-defined]
        zipfile.crc32 = zlib_ng.crc32  # type: ignore[attr-defined]
        with zipfile.ZipFile(path) as wheel:
            yield from ((member, wheel.open(member)) for member in wheel.namelist())
        return
    if name.endswith(".conda"):
        outer = zipfile.ZipFile(path)
        inner = outer.open(next(member for member in outer.namelist() if member.startswith("pkg-")))
        archive = tarfile.TarFile(fileobj=zstandard.ZstdDecompressor().stream_reader(inner))
    elif name.endswith(".deb"):
        archive = tarfile.open(fileobj=io.BytesIO(ArFile(path).getmembers()[-1].read()))  # noqa: SIM115
    else:
        archive = tarfile.open(path)  # noqa: SIM115
    with archive:
        yield from ((member.name, archive.extractfile(member)) for member in archive if member.isfile())


def _one(python: Path, path: Path, name: str) -> None:
    hasher, sources = hashlib.sha256(), []
    for member, stream in _members(path, name):
        if stream and member.endswith(".py") and "/tests/" not in member:
            sources.append(stream.read())
            hasher.update(sources[-1])
        elif stream:
            for chunk in files.chunks(stream):
                hasher.update(chunk)
    if sources and not name.endswith(".deb"):
        subprocess.run(
            [python, "-sSB", "-c", _COMPILE], input=marshal.dumps(sources), capture_output=True, check=True
        )


def seconds(lock: Manifest, store: Store) -> float:
    python = interpreter([pin for pin in lock.conda if pin.layer == "python"], store)
    pins = sorted((*lock.conda, *lock.wheels, *lock.debs), key=lambda pin: -pin.size)
    paths = [store.fetch(pin) for pin in pins]
    start = time.perf_counter()
    with ProcessPoolExecutor(parallel.cores()) as pool:
        list(pool.map(partial(_one, python), paths, [pin.filename for pin in pins]))
    return time.perf_counter() - start
