"""Puts an unpacked environment in its place.

A bundle carries this file. It uses only the standard library of Python 3.8, since a bundle is installed where
nothing can be fetched.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import stat
import sys
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tpuenv._internal.prefix import kernel_spec, record, swap
from tpuenv._internal.utils import portable

LOCK = "share/tpuenv/manifest.json"
KERNEL = kernel_spec.LAUNCHER
_MAX_PREFIX = 200
_MAX_SHEBANG = 100


class Refused(Exception):
    """The prefix can't be installed. The arguments are the message and the next step."""


def check(prefix: Path) -> None:
    if re.search(r"""["'\\$`:\x00-\x1f]""", str(prefix)) or len(os.fsencode(prefix)) > _MAX_PREFIX:
        raise Refused(
            f"{str(prefix)!r} can't hold an environment.", "Choose a short path with no quote, $ or colon."
        )
    try:
        is_folder = stat.S_ISDIR(prefix.stat().st_mode)
    except FileNotFoundError:
        return
    except OSError as error:
        raise Refused(
            f"{prefix} can't hold an environment: {error.strerror}.", "Choose another path."
        ) from None
    is_ours = any(os.path.exists(prefix / mark) for mark in (LOCK, record.PATH, swap.UNFINISHED))
    if not (is_ours or (is_folder and swap.is_empty(prefix))):
        raise Refused(f"{prefix} exists, and tpuenv didn't make it.", "Give --prefix a new or empty folder.")


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


@contextmanager
def staged(
    prefix: Path,
    earlier: Sequence[Mapping[str, str]] = (),
    warn: Callable[[str], None] = _warn,
    update: swap.Update = swap.WHOLE,
) -> Iterator[Path]:
    """Gives a folder whose content becomes the environment in `prefix` when the block ends.

    The block must write its record. `earlier` lists the files of an old environment that has none.
    """
    check(prefix)
    swap.clear_old_work(prefix, warn)
    with swap.workspace(prefix) as work:
        new = work / "new"
        new.mkdir()
        yield new
        if work.parent == prefix:
            swap.replace(prefix, new, earlier, warn, update)
        else:
            update.complete(new, kept=())
            new.rename(prefix)


def _relocated_binary(data: bytes, old: bytes, new: bytes) -> bytes:
    """Replaces the prefix inside C strings, and pads each so that nothing after it moves."""
    view, pieces, done = memoryview(data), [], 0
    while (start := data.find(old, done)) >= 0:
        end = data.find(b"\0", start)
        if end < 0:
            end = len(data)
        string = data[start:end].replace(old, new).ljust(end - start, b"\0")
        pieces += [view[done:start], memoryview(string)]
        done = end
    return b"".join([*pieces, view[done:]])


def relocated(data: bytes, prefix: Path, placeholder: str, mode: str) -> bytes:
    old, new = placeholder.encode(), os.fsencode(prefix)
    if mode == "binary":
        return _relocated_binary(data, old, new)
    if data.startswith(b"#!" + old) and (b" " in new or len(new) > _MAX_SHEBANG):
        # Linux can't start such a path from a #! line. To sh the new line is a command that starts
        # Python, and to Python it is a string.
        line, _, body = data.partition(b"\n")
        python = line[2:].split()[0]
        data = b"#!/bin/sh\n'''exec' \"" + python + b'" "$0" "$@" #' + b"'''\n" + body
    return data.replace(old, new)


def relocate(root: Path, prefix: Path, placeholders: Mapping[str, Sequence[str]]) -> None:
    """Writes `prefix` into the files that name their environment's folder.

    For each such file, `placeholders` has the text to replace, and "binary" or "text".
    """
    for name, (placeholder, mode) in placeholders.items():
        path = root / name
        data, bits = path.read_bytes(), path.stat().st_mode
        # The file may be a hard link to another, which must not be written through.
        path.unlink()
        path.write_bytes(relocated(data, prefix, placeholder, mode))
        path.chmod(bits)


def _unpack(path: Path, sha256: str, root: Path) -> None:
    if portable.file_sha256(path) != sha256:
        raise Refused(f"{path} is damaged.", "Upload the bundle again.")
    with tarfile.open(path, "r:gz") as archive:
        for member in archive:
            target = root / member.name
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.issym():
                os.symlink(member.linkname, target)
            elif member.islnk():
                os.link(root / member.linkname, target)
            elif content := archive.extractfile(member):
                with target.open("wb") as copy:
                    shutil.copyfileobj(content, copy, 1 << 20)
                target.chmod(member.mode & 0o755)


def install_bundle(folder: Path, prefix: Path) -> None:
    try:
        bundle = json.loads((folder / "bundle.json").read_bytes())
    except ValueError:
        raise Refused(f"{folder / 'bundle.json'} is damaged.", "Upload the bundle again.") from None
    with staged(prefix) as root, ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        list(pool.map(lambda name: _unpack(folder / name, bundle["parts"][name], root), bundle["parts"]))
        relocate(root, prefix, bundle["placeholders"])
        record.write(root, bundle["name"], prefix)
    kernel_spec.register(prefix, bundle["name"], _warn)
    print(f"{bundle['name']}, made for a {bundle['accelerator']}, is in {prefix}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Installs this bundle. It needs no network.")
    parser.add_argument("--prefix", type=Path, required=True, metavar="DIR")
    prefix = Path(os.path.realpath(os.path.expanduser(parser.parse_args().prefix)))
    try:
        install_bundle(Path(__file__).parent, prefix)
    except Refused as error:
        sys.exit("error: " + "\n".join(error.args))
    except OSError as error:
        sys.exit(f"error: {error}")
