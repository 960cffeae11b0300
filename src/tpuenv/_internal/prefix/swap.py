"""Exchanging a prefix's environment for a new one, with nothing of the user's lost.

The user's files stay where they are, and only ours are moved, so a kill at any moment can cost none of them.
A bundle carries this file, so it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tpuenv._internal.prefix import record
from tpuenv._internal.utils import portable

WORK = ".tpuenv-work"
UNFINISHED = ".tpuenv-unfinished"
"""While files are exchanged, this file lists those of both environments."""
_IN_SITE = re.compile(r"lib/python[\d.]+/site-packages/")


@dataclass(frozen=True)
class Update:
    unstaged: Mapping[str, str]
    """The new environment's files that the prefix should have already, each with the path of a sound copy."""
    exact: bool = False
    """Whether the packages that the user has added are set aside."""

    def complete(self, new: Path, kept: Collection[str]) -> None:
        """Copies the files that the prefix turned out not to have."""
        for name in self.unstaged.keys() - set(kept):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.unstaged[name], new / name, follow_symlinks=False)


WHOLE = Update({})


def is_empty(folder: Path) -> bool:
    """Ignores the `lost+found` of a new file system, and the work folder that a killed command leaves."""
    return not set(os.listdir(folder)) - {"lost+found", WORK}


def _claim(work: Path) -> int:
    """Makes the folder and locks it. One that is there is waited for, or removed if its maker has died."""
    while True:
        try:
            work.mkdir(0o700, parents=True)
            is_new = True
        except FileExistsError:
            is_new = False
        try:
            descriptor = os.open(work, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        # Some network file systems have no locks.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), work.stat()):
                if is_new:
                    return descriptor
                shutil.rmtree(work)
        os.close(descriptor)


@contextmanager
def _held(work: Path, goal: Path) -> Iterator[Path]:
    descriptor = _claim(work)
    try:
        with portable.temporary(work, shown=goal, locks=[descriptor]):
            yield work
    finally:
        os.close(descriptor)


@contextmanager
def workspace(goal: Path) -> Iterator[Path]:
    """Gives a temporary folder on the file system of `goal`, and keeps other commands from writing that.

    It lies beside `goal` until that exists, and then inside, since `goal` may be a mount point.
    """
    beside = goal.parent / f".{goal.name}-tpuenv"
    if beside.exists() or not goal.exists():
        with _held(beside, goal) as work:
            if not goal.exists():
                yield work
                return
    with _held(goal / WORK, goal) as work:
        yield work


def clear_old_work(prefix: Path, warn: Callable[[str], None]) -> None:
    """Deals with a folder `.NAME-RANDOM` beside the prefix, which an older install left if it was killed."""
    pattern = re.compile(re.escape(f".{prefix.name}-") + "[a-z0-9_]{8}")
    for work in prefix.parent.glob(".*"):
        if not (pattern.fullmatch(work.name) and work.is_dir() and os.access(work, os.R_OK | os.W_OK)):
            continue
        new, old = work / "new", work / "old"
        if (old / "share/tpuenv").is_dir():
            if prefix.exists():
                warn(f"{old} is the prefix as it was before a killed install; delete it unless you need it")
                continue
            old.rename(prefix)
        if os.listdir(work) == ["new"] and new.is_dir() and (is_empty(new) or (new / "lib").is_dir()):
            shutil.rmtree(work, ignore_errors=True)


def _unfinished(prefix: Path) -> list[Mapping[str, str]]:
    try:
        return [dict(listed) for listed in json.loads((prefix / UNFINISHED).read_bytes())]
    except (OSError, ValueError, TypeError):
        return []


def _proven(listed: Mapping[str, str]) -> dict[str, str]:
    """Drops the files that have no hash, such as a wheel's scripts, since the user may have edited them."""
    return {name: x for name, x in listed.items() if x != record.UNCHECKED or name.endswith("/RECORD")}


def _package_name(entry: str) -> str:
    return re.sub(r"[_.]+", "_", re.split(r"-|\.libs$", entry)[0]).lower()


def added_packages(found: record.Survey, fresh: record.Record) -> set[str]:
    """Picks what the user has installed beside the environment's packages, and not over one of them."""
    in_site = [name.split("/") for name in fresh.files if _IN_SITE.match(name)]
    sites = {"/".join(parts[:3]) for parts in in_site}
    taken = {_package_name(parts[3]) for parts in in_site}
    kept = set()
    for name in found.added:
        folder, _, entry = name.rpartition("/")
        # pip writes these two for an editable install, which takes the place of ours.
        bare = re.sub(r"^__editable__[._]+|^_editable_impl_", "", entry)
        if folder == "bin" or (folder in sites and _package_name(bare) not in taken):
            kept.add(name)
    return kept


def replace(
    prefix: Path,
    new: Path,
    earlier: Sequence[Mapping[str, str]],
    warn: Callable[[str], None],
    update: Update,
) -> None:
    """Puts the recorded environment in `new` into the folder `prefix`.

    `earlier` lists the files of an old environment that has no record.
    """
    old, fresh = record.read(prefix), record.read(new)
    assert fresh
    unfinished = _unfinished(prefix)
    listings = [fresh.files, *unfinished, *earlier]
    listings += [old.files] if old else map(_proven, record.wheel_listings(prefix))
    found = record.survey(prefix, listings, ignored=(WORK, UNFINISHED))
    fresh_folders = record.folders(fresh.files)
    in_the_way = {
        name for name in found.data if name in fresh_folders or fresh.files.keys() & record.folders([name])
    }
    added = set() if update.exact else added_packages(found, fresh)
    aside = sorted({*found.edited, *found.added, *in_the_way} - added)
    # After a killed install, a file that is ours may be of any of the environments.
    same = old.files.items() & fresh.files.items() if old and not unfinished else set()
    kept = {name for name, _ in same if name in update.unstaged and name in found.ours}
    update.complete(new, kept)
    shared = record.folders({*found.data, *added, *kept} - in_the_way)
    exchanged = [name for name in _exchanged(prefix, new, shared) if name not in kept]

    (new.parent / "listings").write_text(json.dumps(listings))
    if aside:
        _set_aside(prefix, aside, warn)
    (new.parent / "listings").rename(prefix / UNFINISHED)
    for number, name in enumerate(exchanged):
        if name in found.ours:
            (prefix / name).rename(new.parent / f"old-{number}")
        if os.path.lexists(new / name):
            (new / name).rename(prefix / name)
    (prefix / UNFINISHED).unlink()


def _set_aside(prefix: Path, names: Sequence[str], warn: Callable[[str], None]) -> None:
    choices = (prefix / f"set-aside-{number}" for number in count(1))
    folder = next(choice for choice in choices if not os.path.lexists(choice))
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    warn(f"what was edited or added in the environment is now in {folder}: {', '.join(names[:5])}{more}")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).rename(folder / name)


def _exchanged(prefix: Path, new: Path, shared: set[str], folder: str = "") -> Iterator[str]:
    """Lists the paths to exchange. A folder goes whole, unless it is `shared` with files that stay."""
    incoming = os.listdir(new / folder) if (new / folder).is_dir() else []
    for name in sorted({*os.listdir(prefix / folder), *incoming}):
        if folder + name in shared:
            yield from _exchanged(prefix, new, shared, f"{folder}{name}/")
        else:
            yield folder + name
