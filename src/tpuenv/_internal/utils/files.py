"""Reading users' files, and writing ours so that a crash leaves the old one or the new one."""

import hashlib
import io
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import msgspec
import tomli

from tpuenv._internal.utils.logins import redact
from tpuenv.errors import InputError

CHUNK = 1 << 20
MAX_JSON = 32 << 20
STDIN = "-"
T = TypeVar("T")
_drafts: ContextVar[Mapping[str, bytes] | None] = ContextVar("drafts", default=None)


@contextmanager
def drafted(contents: Mapping[Path, bytes]) -> Iterator[None]:
    """Has the block read these existing files with this content, so that an edit can be tried unwritten."""
    by_real_path = {os.path.realpath(path): data for path, data in contents.items()}
    token = _drafts.set({**(_drafts.get() or {}), **by_real_path})
    try:
        yield
    finally:
        _drafts.reset(token)


def _draft(path: Path) -> bytes | None:
    drafts = _drafts.get()
    return drafts.get(os.path.realpath(path)) if drafts else None


def open_bytes(path: Path) -> IO[bytes]:
    draft = _draft(path)
    return path.open("rb") if draft is None else io.BytesIO(draft)


def file_size(path: Path) -> int:
    draft = _draft(path)
    return path.stat().st_size if draft is None else len(draft)


def copy(source: Path, destination: Path) -> None:
    if (draft := _draft(source)) is None:
        shutil.copyfile(source, destination)
    else:
        destination.write_bytes(draft)


def chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, CHUNK), b"")


def file_chunks(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as stream:
        yield from chunks(stream)


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    hasher = hashlib.new(algorithm)
    for chunk in file_chunks(path):
        hasher.update(chunk)
    return hasher.hexdigest()


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def canonical(value: object) -> bytes:
    """Gives JSON that is the same bytes for equal values, and so can be hashed."""
    return msgspec.json.encode(value, order="sorted")


def pretty(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


@contextmanager
def decoded(raw: IO[bytes], errors: str = "strict") -> Iterator[IO[str]]:
    """Gives bytes as text: UTF-8, UTF-16 or UTF-32, with any line ends. It leaves `raw` open."""
    buffered = io.BufferedReader(cast(io.RawIOBase, raw))
    # A rotated log starts with many NULs, which say nothing of its encoding.
    start = buffered.peek(4)[:4].removeprefix(bytes(4))
    stream = io.TextIOWrapper(buffered, json.detect_encoding(start), errors)
    try:
        yield stream
    finally:
        stream.detach().detach()


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[IO[str]]:
    """Opens a user's text file. Every command reads through this, and `-` is standard input."""
    try:
        with ExitStack() as stack:
            raw = _standard_input() if str(path) == STDIN else stack.enter_context(open_bytes(path))
            yield stack.enter_context(decoded(raw, errors))
    except UnicodeError:
        raise not_text(path) from None
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}.", "Check the path.") from None


def as_text(data: bytes) -> str:
    with decoded(io.BytesIO(data), "replace") as stream:
        return stream.read()


def _standard_input() -> IO[bytes]:
    if sys.stdin is None:
        raise InputError("Standard input is closed.", "Name a file, or pipe one in.")
    return sys.stdin.buffer


def not_text(source: object) -> InputError:
    return InputError(f"{source} is not UTF-8 or UTF-16 text.", "Unpack it, or save it again as UTF-8.")


def read_text(path: Path, limit: int, errors: str = "strict") -> str:
    """Reads a user's text file whole. With `errors="replace"`, a comment may be in any encoding."""
    with open_text(path, errors) as stream:
        text = stream.read(limit + 1)
    if len(text) > limit:
        raise InputError(f"{path} is over the limit of {limit:,} characters.", "Is it the right file?")
    return text


def read_toml(path: Path, limit: int) -> dict[str, Any]:
    """Reads a user's TOML file. Floats stay text, since `python = 3.10` would otherwise be 3.1."""
    try:
        return tomli.loads(read_text(path, limit), parse_float=str)
    except tomli.TOMLDecodeError as error:
        line = redact(error.doc.split("\n")[error.lineno - 1])[:100]
        raise InputError(
            f"{path} is not valid TOML: {error}: {line!r}.",
            "Fix that line: text needs quotes, and a title a #.",
        ) from None
    except RecursionError:
        raise InputError(f"{path} is not valid TOML: it nests too deep.", "Is it the right file?") from None
    except ValueError:
        raise InputError(f"{path} holds a number that is too long.", "Is it the right file?") from None


def check_format(found: Any, supported: int, source: object) -> None:
    if isinstance(found, int) and found > supported:
        raise InputError(
            f"{source} has format {found}, and this tpuenv reads formats up to {supported}.",
            "Upgrade tpuenv.",
        )


def read_json(path: Path, model: type[T], supported: int, hint: str) -> T:
    """Reads one of our own JSON files, and refuses a format newer than `supported`."""
    return decode_json(read_text(path, MAX_JSON), path, model, supported, hint)


def decode_json(text: str, path: Path, model: type[T], supported: int, hint: str) -> T:
    try:
        data = msgspec.json.decode(text, type=dict[str, Any])
        check_format(data.get("format"), supported, path)
        return msgspec.convert(data, model)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.", hint) from None


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Gives a stream whose content appears at `path` only once the block has ended well.

    It replaces whatever is there, so it is for tpuenv's own folders. `user_files` writes anywhere else.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial_path.open("xb") as stream:
            yield stream
        os.replace(partial_path, path)
    finally:
        partial_path.unlink(missing_ok=True)


def write(path: Path, data: bytes) -> None:
    with atomic(path) as stream:
        stream.write(data)
