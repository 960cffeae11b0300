"""Writing to a path where the user may have a file of their own, which must not be lost.

A command claims each path before its work starts, and writes them all at its end. `files.write` is only for
tpuenv's own folders.
"""

import errno
import fcntl
import os
import re
import secrets
import shutil
import signal
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tpuenv.errors import InputError

MAX_SIZE = 64 << 20
"""No file that we replace is larger, so a larger one isn't read."""
_MAX_LINKS = 40
_PARTIAL = ".tpuenv-{}.partial"
_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_HINT = "Move it, write elsewhere, or add --overwrite."


@dataclass(frozen=True)
class Output:
    """A path that `claim` has found free to write."""

    path: Path
    is_ours: Callable[[bytes], bool]
    """Says whether a file's content is as tpuenv wrote it, so that replacing it loses nothing."""
    overwrite: bool
    hint: str

    @property
    def is_stream(self) -> bool:
        """Whether it is a pipe, a terminal or an open descriptor, which is written to and not replaced."""
        return descriptor(self.path) is not None or self.path.is_fifo() or self.path.is_char_device()

    def write(self, data: bytes) -> None:
        write_together({self: data})


def claim(path: Path, is_ours: Callable[[bytes], bool], overwrite: bool, hint: str = _HINT) -> Output:
    """Fails now if writing the path would fail or lose something later. It writes nothing."""
    output = Output(path, is_ours, overwrite, hint)
    if (number := descriptor(path)) is not None:
        _require_writable(number, path)
    elif not output.is_stream and _replaceable(output) is None:
        folder = next(above for above in _real(path).parents if above.exists())
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))
    return output


def descriptor(path: Path) -> int | None:
    """Gives the number of this process's descriptor that a path like /dev/stdout leads to."""
    for _ in range(_MAX_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if found := re.fullmatch(rf"/(?:dev|proc/{os.getpid()})/fd/(\d{{1,9}})", str(path)):
            return int(found[1])
        if not os.path.islink(path):
            break
        path = path.parent / os.readlink(path)
    return None


def _require_writable(number: int, path: Path) -> None:
    with suppress(OSError):
        if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
            return
    raise InputError(f"{path} is not open for writing.", "Name a file.")


def _real(path: Path) -> Path:
    """Follows links, so that a link stays and the file that it leads to is replaced."""
    return Path(os.path.realpath(path))


def _replaceable(output: Output) -> os.stat_result | None:
    """Gives the status of the file that is there, if there is one. It fails unless that may be replaced."""
    path = output.path
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror}.", "Check the path.") from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} can't be written: it is not a file.", "Move it, or name a file.")
    if output.overwrite:
        return status
    if not os.access(path, os.R_OK | os.W_OK):
        raise InputError(f"{path} is protected from writing.", output.hint)
    # An empty file holds nothing to lose, and scripts make one with mktemp.
    if status.st_size and (status.st_size > MAX_SIZE or not output.is_ours(path.read_bytes())):
        raise InputError(f"{path} exists, and tpuenv didn't write it or it was edited since.", output.hint)
    return status


def write_together(contents: Mapping[Output, bytes]) -> None:
    """Writes all of the files or none, each whole, in this order.

    Only SIGKILL or a power cut can come between two of the renames at the end.
    """
    streams = [output for output in contents if output.is_stream]
    places = {output: _real(output.path) for output in contents if output not in streams}
    with uninterrupted(), ExitStack() as stack:
        # The user may have put or edited a file there while the command worked.
        statuses = {output: _replaceable(output) for output in places}
        for folder in sorted({place.parent for place in places.values()}):
            stack.enter_context(_working_in(folder))
        partials = {
            place: stack.enter_context(_staged(contents[output], place, statuses[output]))
            for output, place in places.items()
        }
        _rename_all(partials)
    for output in streams:
        number = descriptor(output.path)
        # Opening /dev/stdout again would empty a file that the shell is appending to.
        with _naming(output.path), open(output.path if number is None else os.dup(number), "wb") as stream:
            stream.write(contents[output])


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts off the signals that end a process until the block is over. Only the main thread can."""
    received: list[int] = []
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in _ENDING:
            if signal.getsignal(number) is not None:
                before[number] = signal.signal(number, lambda got, _: received.append(got))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for got in received:
            signal.raise_signal(got)


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """Makes the folder, keeps other commands out, and removes what a killed one has left."""
    made = [above for above in (folder, *folder.parents) if not above.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # Some network file systems have no locks, and a folder may be writable and not readable.
        with suppress(OSError):
            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            _lock(handle)
            for left in folder.glob(_PARTIAL.format("*")):
                left.unlink()
        try:
            yield
        except BaseException:
            with suppress(OSError):
                for empty in made:
                    empty.rmdir()
            raise


def _lock(handle: int) -> None:
    """Gives up after two seconds, since the lock may be that of a script which runs us under `flock`."""
    for _ in range(100):
        with suppress(BlockingIOError):
            return fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.02)
    raise BlockingIOError


def _partial(place: Path) -> Path:
    return place.with_name(_PARTIAL.format(secrets.token_hex(8)))


@contextmanager
def _staged(data: bytes, place: Path, status: os.stat_result | None) -> Iterator[Path]:
    """Gives a file beside `place` that is whole on the disk, with the owner and mode of the one there."""
    partial = _partial(place)
    try:
        with _naming(place), partial.open("xb") as stream:
            if status:
                # Only root can give a file away, and some file systems have no owners or modes.
                for owner in (-1, status.st_uid):
                    with suppress(OSError):
                        os.fchown(stream.fileno(), owner, status.st_gid)
                with suppress(OSError):
                    shutil.copystat(place, partial)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        yield partial
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _naming(place: Path) -> Iterator[None]:
    """Puts `place` into the error of a failed write, which names no file, or a temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(place)) from error


def _rename_all(partials: Mapping[Path, Path]) -> None:
    """If a rename fails, as it does for a file that is a mount point, the earlier ones are taken back."""
    with ExitStack() as spares, ExitStack() as undoing:
        for place, partial in partials.items():
            spare, is_new = _partial(place), not place.exists()
            spares.callback(spare.unlink, missing_ok=True)
            with _naming(place):
                if len(partials) > 1 and not is_new:
                    _duplicate(place, spare)
                os.replace(partial, place)
            if is_new:
                undoing.callback(place.unlink)
            else:
                undoing.callback(os.replace, spare, place)
        undoing.pop_all()


def _duplicate(source: Path, copy: Path) -> None:
    try:
        os.link(source, copy)
    except OSError:
        shutil.copy2(source, copy)
