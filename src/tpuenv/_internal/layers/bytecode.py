"""Reproducible bytecode, compiled by the target's own interpreter.

marshal's output depends on which strings a process has interned, so each package gets a fresh process
that does the same things in the same order.
"""

import hashlib
import os
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryFile
from typing import IO, Any

from tpuenv._internal.archive.entries import Deflated, Entry, file
from tpuenv._internal.cache.code_hash import code_hash
from tpuenv._internal.conda.interpreter import interpreter
from tpuenv._internal.layers.contents import package_entries
from tpuenv._internal.model.manifest import Manifest, Pin
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files, parallel, process
from tpuenv.errors import OutsideError

_FRAME = struct.Struct("<II")
_SEAL_SIZE = hashlib.sha256().digest_size
# The worker imports only what is built in, so it starts in milliseconds. The flag 3 in each file's header
# makes Python check the source's hash, so a file that is edited in the container takes effect.
_WORKER = """
import _imp, gc, marshal, sys
from _frozen_importlib_external import MAGIC_NUMBER, cache_from_source
gc.disable()
read, write = sys.stdin.buffer.read, sys.stdout.buffer.write
while sizes := read(8):
    path = read(int.from_bytes(sizes[:4], "little")).decode()
    source = read(int.from_bytes(sizes[4:], "little"))
    try:
        code = marshal.dumps(compile(source, path, "exec", dont_inherit=True))
    except (SyntaxError, ValueError, RecursionError):
        continue
    mark = _imp.source_hash(int.from_bytes(MAGIC_NUMBER, "little"), source)
    name, data = cache_from_source(path).encode(), MAGIC_NUMBER + b"\\3\\0\\0\\0" + mark + code
    write(len(name).to_bytes(4, "little") + len(data).to_bytes(4, "little") + name + data)
"""
# The worker needs only these files of the interpreter: codecs for a source's encoding, and the names of
# characters.
_NEEDED = r"^/bin/python|^/lib/libpython|^/lib/python3\.\d+/(\w+\.py$|encodings/|lib-dynload/)"
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0"}


class Compiler:
    def __init__(self, lock: Manifest, store: Store, rebuild: bool = False) -> None:
        self.pins = [pin for pin in lock.conda if pin.name in ("python", "libpython")]
        self._store, self._rebuild = store, rebuild
        self._library = f"/lib/python{lock.python}/"
        self._python: Path | None = None
        self._unpacking = threading.Lock()

    def entries(self, pin: Pin) -> Iterator[Entry]:
        """Gives a package's entries, and then the bytecode of its modules."""
        cache, entries = self._store.cache, package_entries(pin, self._store)
        inputs = [code_hash(__name__), [own.sha256 for own in self.pins], pin.content]
        path = cache.path("bytecode", files.digest(files.canonical(inputs)))
        if not self._rebuild and self._is_cached(path, pin):
            yield from entries
        else:
            with cache.scratch() as scratch, (scratch / "sources").open("w+b") as sources:
                for entry in entries:
                    yield _spool(entry, sources) if self._is_module(entry) else entry
                if not sources.tell():
                    return
                self._compile(sources, path)
        os.utime(path)
        with path.open("rb") as compiled:
            compiled.seek(_SEAL_SIZE)
            while sizes := compiled.read(_FRAME.size):
                name_size, data_size = _FRAME.unpack(sizes)
                name = compiled.read(name_size).decode()
                yield file(name, compiled.read(data_size))

    def _is_cached(self, path: Path, pin: Pin) -> bool:
        if not os.path.lexists(path):
            return False
        with suppress(OSError), path.open("rb") as stream:
            if stream.read(_SEAL_SIZE) == _seal(path, files.chunks(stream)):
                return True
        self._store.cache.report_damage(path, f"the bytecode of {pin.name}")
        return False

    def _is_module(self, entry: Entry) -> bool:
        # A package's own tests would be a fifth of all bytecode, and programs don't import them.
        if entry.kind != "file" or "/tests/" in entry.path:
            return False
        return entry.path.endswith(".py") and self._library in entry.path

    def _compile(self, sources: IO[bytes], path: Path) -> None:
        with self._unpacking:
            self._python = self._python or interpreter(self.pins, self._store, _NEEDED)
        sources.seek(0)
        command: list[str | Path] = [self._python, "-sSB", "-X", "utf8", "-c", _WORKER]
        options: dict[str, Any] = {"env": _ENVIRONMENT, "cwd": self._python.parent}
        if path.is_dir():
            self._store.cache.remove(path)
        # We write the output ourselves, so that a full disk is an error of ours and not the worker's crash.
        with files.atomic(path) as output, TemporaryFile() as log:
            output.seek(_SEAL_SIZE)
            with process.started(command, stdin=sources, stdout=PIPE, stderr=log, **options) as worker:
                assert worker.stdout
                seal = _seal(path, _copied(worker.stdout, output))
                status = worker.wait()
            if status:
                log.seek(0)
                raise OutsideError(f"python ended with status {status}:\n{process.tail(log.read())}")
            output.seek(0)
            output.write(seal)


def _copied(source: IO[bytes], target: IO[bytes]) -> Iterator[bytes]:
    for chunk in files.chunks(source):
        parallel.checkpoint()
        target.write(chunk)
        yield chunk


def _seal(path: Path, compiled: Iterable[bytes]) -> bytes:
    """Gives the hash that starts a cached file. It covers the name, so that none can pass for another."""
    hasher = hashlib.sha256(path.name.encode())
    for chunk in compiled:
        hasher.update(chunk)
    return hasher.digest()


def _spool(entry: Entry, sources: IO[bytes]) -> Entry:
    """Writes the source for the worker, and gives an entry that can still be read."""
    content = entry.content
    again = Deflated(list(content.stream), content.crc) if isinstance(content, Deflated) else list(content)
    entry = replace(entry, content=again)
    name, source = entry.path.encode(), entry.read()
    sources.write(_FRAME.pack(len(name), len(source)) + name + source)
    return entry
