"""Asking a compiler in its helper process, through a cache on disk."""

from __future__ import annotations

import fcntl
import hashlib
import os
import pickle
import time
import zlib
from dataclasses import replace
from pathlib import Path

from ..helpers import Helpers, Lost
from ..stage import Stage
from .program import Program, Refusal, Source

_SUITE = Path(__file__).parents[2]
# What a compiler answers changes with this code.
_CODE = (
    "virtual/compilers/*.py",
    "virtual/memory/*.py",
    "virtual/cpu/compiling.py",
    "virtual/hardware.py",
    "virtual/helpers.py",
    "xla/*.py",
)


class Compiler:
    def __init__(self, stage: Stage) -> None:
        self._cache = stage.cache
        self._helpers = Helpers(stage, "compilers.server", {})
        code = [path.read_bytes() for pattern in _CODE for path in sorted(_SUITE.glob(pattern))]
        self._setting = repr([code, stage.compiler, stage.compiler_release, stage.accelerator]).encode()
        self._setting = hashlib.sha256(self._setting).digest()

    def digest(self, source: Source) -> str:
        described = f"{source.form} {len(source.code)} {len(source.options)} {source.flags}".encode()
        return hashlib.sha256(self._setting + described + source.code + source.options).hexdigest()

    def compile(self, source: Source) -> tuple[Program | Refusal, bool]:
        """Also says whether the cache had the answer. A refusal is kept too, since it can take as long."""
        with open(self._cache / self.digest(source), "a+b") as file:
            # Workers compile the same programs at the same time, and all but one can wait.
            fcntl.flock(file, fcntl.LOCK_EX)
            # Pruning goes by the time of last use.
            os.utime(file.fileno())
            file.seek(0)
            try:
                return pickle.loads(zlib.decompress(file.read())), True
            except zlib.error:
                # The file is new, or an earlier rehearsal was killed while it wrote.
                answer = self._ask(source)
            # A compiler that gave up may only have lacked this machine's memory.
            if not (isinstance(answer, Refusal) and answer.kind == "unsupported"):
                file.truncate(0)
                file.write(zlib.compress(pickle.dumps(answer), 1))
        return answer, False

    def _ask(self, source: Source) -> Program | Refusal:
        start = time.monotonic()
        try:
            answer: Program | Refusal = self._helpers.ask(lambda _: source, seconds=None)
        except Lost as error:
            return Refusal("unsupported", f"The compiler failed\n{error}")
        return answer if isinstance(answer, Refusal) else replace(answer, seconds=time.monotonic() - start)
