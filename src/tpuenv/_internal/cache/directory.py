"""The cache folder: its layout, the locks that let several commands share it, and its checks for damage."""

import fcntl
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from tpuenv._internal.cache import inventory
from tpuenv._internal.utils import files, parallel, places, portable, ui

T = TypeVar("T")
TAG = "CACHEDIR.TAG"
TAG_TEXT = b"Signature: 8a477f597d28d172789f06886806bc55\n# This folder is tpuenv's cache.\n"
"""Backup programs pass over a folder with this tag, and so does a target's `[files]`."""
Fill = Callable[[Path], inventory.Crcs | None]
"""Fills a folder. It may give the CRCs that it knows, so that those files needn't be read back."""


class _Checked(msgspec.Struct):
    """A tree's stamp at the time when it was last known to be sound."""

    stamp: str
    at: float


class _Sealed(msgspec.Struct):
    seal: str
    value: msgspec.Raw


def _seal(path: Path, value: bytes) -> str:
    """Hashes a record with its name, so that one record can't pass for another."""
    return files.digest(path.name.encode() + value)


@dataclass(frozen=True)
class Cache:
    """Everything appears under its final name by a rename, and is checked again before it is used."""

    root: Path = field(default_factory=places.cache)
    is_offline: bool = field(default=False, compare=False)
    """Whether the command may download nothing, so that no download could be made again."""
    opened: float = field(default_factory=time.time, init=False, repr=False, compare=False)
    used: set[Path] = field(default_factory=set, init=False, repr=False, compare=False)
    """Every entry that this command has asked for. Keeping to the limit removes none of them."""
    _held: list[IO[str]] = field(default_factory=list, init=False, repr=False, compare=False)
    """The open lock file, while this command is inside `in_use`."""
    _reported: set[Path] = field(default_factory=set, init=False, repr=False, compare=False)

    def path(self, area: str, key: str) -> Path:
        (self.root / area).mkdir(parents=True, exist_ok=True)
        path = self.root / area / key.removeprefix("sha256:")
        self.used.add(path)
        return path

    def public_mark(self, sha256: str) -> Path:
        """Names the empty file which says that a download came from a public archive, and can come again."""
        return self.root / "public-marks" / sha256

    @contextmanager
    def lock(self, area: str, key: str) -> Iterator[None]:
        """Keeps two commands from making the same thing at once."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path("locks", f"{area}-{key.removeprefix('sha256:')}"))
        while True:
            try:
                lock.acquire(timeout=0.5)
                break
            except Timeout:
                parallel.checkpoint()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def in_use(self, *, exclusive: bool = False) -> Iterator[None]:
        """Commands that read or fill the cache share this lock; pruning needs it alone."""
        if self._held and not exclusive:
            # `alone` would take a second lock of our own for another command's.
            yield
            return
        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        # A folder that was there before may hold the user's files too, so only a new one is tagged.
        with suppress(FileExistsError):
            self.root.mkdir(parents=True)
            files.write(self.root / TAG, TAG_TEXT)
        with (self.root / "in-use").open("a") as stream:
            try:
                fcntl.flock(stream, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                ui.say("Waiting for another tpuenv command that uses the cache")
                fcntl.flock(stream, mode)
            self._held.append(stream)
            try:
                yield
            finally:
                self._held.remove(stream)

    @contextmanager
    def alone(self) -> Iterator[bool]:
        """Says at once whether no other command uses the cache. If so, new ones wait for the block."""
        # A refused flock drops the shared lock for a moment. Commands take turns here, so that another one
        # can't look in that moment and conclude that it is alone.
        with self.in_use(), self.lock("cache", files.digest(b"alone")):
            try:
                fcntl.flock(self._held[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                fcntl.flock(self._held[0], fcntl.LOCK_SH)
                yield False
                return
            try:
                yield True
            finally:
                fcntl.flock(self._held[0], fcntl.LOCK_SH)

    def scratch(self) -> AbstractContextManager[Path]:
        """Gives a temporary folder on the cache's file system."""
        folder = Path(tempfile.mkdtemp(prefix="tpuenv-", dir=self.path("tmp", "")))
        self.used.add(folder)
        return portable.temporary(folder, shown=self.root)

    def report_damage(self, path: Path, what: str, detail: str = "") -> None:
        if path not in self._reported:
            self._reported.add(path)
            why = f" ({detail})" if detail else ""
            ui.warn(f"{what} in the cache is damaged{why}, and will be replaced: {path}")

    def remove(self, path: Path) -> None:
        """Removes whatever has this name. A folder is moved away first, so no half of it keeps the name."""
        if path.is_dir() and not path.is_symlink():
            moved = path.rename(path.with_name(f".{secrets.token_hex(8)}.partial"))
            shutil.rmtree(moved, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def read_record(self, area: str, key: str, model: type[T]) -> T | None:
        """Gives what `write_record` stored, or None if that is missing or damaged."""
        path = self.path(area, key)
        try:
            sealed = msgspec.json.decode(path.read_bytes(), type=_Sealed)
            if sealed.seal == _seal(path, bytes(sealed.value)):
                # A sound record of another shape is another release's, and is no damage.
                with suppress(msgspec.ValidationError):
                    return msgspec.json.decode(sealed.value, type=model)
                return None
        except FileNotFoundError:
            return None
        except (OSError, ValueError, RecursionError, msgspec.DecodeError):
            pass
        self.report_damage(path, "a record")
        self.remove(path)
        return None

    def write_record(self, area: str, key: str, value: object) -> None:
        path, data = self.path(area, key), files.canonical(value)
        files.write(path, files.canonical(_Sealed(_seal(path, data), msgspec.Raw(data))))

    def missing_trees(self, keys: Iterable[str]) -> set[str]:
        """Gives those of the keys whose folders `tree` would have to make, as they are absent or damaged."""

        def is_sound(key: str) -> bool:
            with self.lock("trees", key):
                return self._is_sound(key)

        # Threads speed up reading files, and slow down looking at their times.
        touched = [key for key in keys if not self._was_sound(key, inventory.stamp(self.path("trees", key)))]
        return {
            key for key, sound in zip(touched, parallel.each(is_sound, touched), strict=True) if not sound
        }

    def tree(self, key: str, fill: Fill, packages: Collection[str] = ()) -> Path:
        """Gives a folder that `fill` makes once, and again when it is damaged.

        `packages` has the sha256 of each package in it. It shares files with the last tree that held each.
        """
        path = self.path("trees", key)
        # A record must not have the download's own name, or the download's mark would be removed with it.
        records = [files.digest(package.encode()) for package in packages]
        with self.lock("trees", key):
            if not self._is_sound(key):
                with self.scratch() as scratch:
                    (scratch / "tree").mkdir()
                    crcs = fill(scratch / "tree")
                    inventory.write(scratch / "tree", path.name, crcs or {})
                    twins = {self.read_record("twins", record, str) for record in records}
                    inventory.share(scratch / "tree", [path.with_name(name) for name in twins if name])
                    stamp = inventory.stamp(scratch / "tree")
                    os.rename(scratch / "tree", path)
                self._note_sound(key, stamp)
                for record in records:
                    self.write_record("twins", record, path.name)
        return path

    def note_links(self, key: str) -> None:
        """Keeps a tree that was just found sound from being read again because we linked to its files."""
        self._note_sound(key, inventory.stamp(self.path("trees", key)))

    def _note_sound(self, key: str, stamp: str) -> None:
        self.write_record("stamps", key, _Checked(stamp, time.time()))

    def _was_sound(self, key: str, stamp: str) -> bool:
        """Says whether the tree had this stamp when it was last found sound. That counts as a use of it."""
        checked = self.read_record("stamps", key, _Checked)
        # A crash can lose what was written to a file and keep its times, so a check lasts until a restart.
        if not (checked and checked.stamp == stamp and 0 <= time.time() - checked.at < time.monotonic()):
            return False
        os.utime(self.path("trees", key))
        return True

    def _is_sound(self, key: str) -> bool:
        """Reads the tree if it has been touched, and removes it if it is damaged."""
        path = self.path("trees", key)
        if not os.path.lexists(path):
            return False
        # The stamp is taken first, so that it can't vouch for damage that was done after the check.
        stamp = inventory.stamp(path)
        if self._was_sound(key, stamp):
            return True
        if fault := inventory.fault(path, path.name):
            self.report_damage(path, "an unpacked folder", fault)
            self.remove(path)
            return False
        self._note_sound(key, stamp)
        os.utime(path)
        return True
