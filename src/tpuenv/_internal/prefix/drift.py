"""How a prefix has moved from its lock, package by package."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from tpuenv._internal.model.manifest import PREFIX, Manifest, site_packages
from tpuenv._internal.prefix import checking, record, unrecorded
from tpuenv._internal.utils import files, logins


@dataclass(frozen=True)
class Drift:
    """One package that isn't the lock's, or one file or folder that belongs to no package."""

    name: str
    version: str | None
    """It is None for what is gone, and for what is no package."""
    text: str
    """What there is to say besides. It is empty for a release as its installer left it."""
    prefix: Path
    paths: tuple[str, ...]
    """What to copy from the prefix, or to delete if it isn't there, to make another like it."""

    def apply(self, other: Path) -> None:
        for name in self.paths:
            source, copy = self.prefix / name, other / name
            if copy.is_dir() and not copy.is_symlink():
                shutil.rmtree(copy)
            copy.unlink(missing_ok=True)
            if not os.path.lexists(source):
                continue
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir() and not source.is_symlink():
                shutil.copytree(source, copy, symlinks=True)
                continue
            shutil.copy(source, copy, follow_symlinks=False)
            if name.startswith("bin/") and not copy.is_symlink() and copy.read_bytes().startswith(b"#!"):
                copy.write_bytes(copy.read_bytes().replace(bytes(self.prefix), bytes(other)))


@dataclass(frozen=True)
class _Installed:
    name: str
    version: str
    origin: str
    listing: dict[str, str]


def _installed(prefix: Path, site: str) -> Iterator[_Installed]:
    for path in sorted([*(prefix / site).glob("*.dist-info"), *(prefix / site).glob("*.egg-info")]):
        about = next((one for one in (path / "METADATA", path / "PKG-INFO", path) if one.is_file()), None)
        if about is None:
            continue
        with about.open("rb") as stream:
            fields = BytesHeaderParser().parsebytes(stream.read(files.CHUNK))
        origin = ""
        with suppress(OSError, ValueError, LookupError, TypeError):
            origin = logins.redact(str(json.loads((path / "direct_url.json").read_bytes())["url"]))
        info = f"{site}/{path.name}"
        listing = record.wheel_listing(prefix, info) | {info: record.UNCHECKED}
        if fields["Name"] and fields["Version"]:
            yield _Installed(canonicalize_name(str(fields["Name"])), str(fields["Version"]), origin, listing)


def _checksum(prefix: Path, paths: list[str]) -> str:
    """Hashes these paths' content, so that two prefixes that were changed in different ways differ."""
    found: dict[str, object] = {}
    for name in paths:
        if (prefix / name).is_dir() and not (prefix / name).is_symlink():
            listed = record.listing(prefix / name)
            found[name] = {path: state for path, state in listed.items() if "__pycache__" not in path}
        else:
            found[name] = os.path.lexists(prefix / name) and record.describe(f"{prefix}/{name}")
    return files.digest(json.dumps(found).encode()).removeprefix("sha256:")[:8]


def of(prefix: Path, lock: Manifest) -> list[Drift]:
    """Reads every file of the prefix. It needs no network and no cache."""
    survey = checking.survey(prefix, lock)
    site = site_packages(lock.python).removeprefix(f"{PREFIX}/")
    states = {
        **dict.fromkeys(survey.edited, "edited"),
        **dict.fromkeys(survey.added, "added"),
        **dict.fromkeys(survey.missing, "missing"),
    }
    if not states:
        return []
    locked, loose, found = lock.versions, dict(states), []
    installed = list(_installed(prefix, site))
    for one in installed:
        moved = _of_its_files(one, states, site)
        for path in moved:
            loose.pop(path, None)
        if moved:
            found.append(_of_package(one, moved, locked.get(one.name), prefix))
    # A package counts as gone by its metadata's files, since the lock may name it otherwise than they do.
    present = {one.name for one in installed}
    were_there = {unrecorded.package_of(path) for path in survey.missing}
    gone = [name for name in locked if name not in present and name in were_there]
    unowned = tuple(path for path, state in loose.items() if state == "missing")
    found += [Drift(name, None, "", prefix, _files_of(name, unowned, len(gone))) for name in gone]
    has_left_files = any(drift.version != locked.get(drift.name, drift.version) for drift in found)
    for path, state in loose.items():
        # Nothing says whose a missing file was, once its package has been removed or replaced.
        if not (state == "missing" and has_left_files):
            name = os.fsencode(path.removeprefix(f"{site}/")).decode("utf-8", "backslashreplace")
            found.append(
                Drift(f"{name} (file)", None, f"{state} {_checksum(prefix, [path])}", prefix, (path,))
            )
    return found


def _of_its_files(one: _Installed, states: dict[str, str], site: str) -> list[str]:
    """Picks the package's own paths, and what was put into a folder that it shares with no other."""
    owned = one.listing.keys() | record.folders(one.listing)
    tops = [path for path in owned if path.rpartition("/")[0] == site]
    alone = tuple(f"{top}/" for top in tops if top.endswith("-info") or f"{top}/__init__.py" in owned)
    return sorted(path for path in states if path in owned or path.startswith(alone))


def _files_of(name: str, missing: tuple[str, ...], packages_gone: int) -> tuple[str, ...]:
    stem = f"/site-packages/{name.replace('-', '_')}"
    return tuple(path for path in missing if packages_gone == 1 or stem in path.lower())


def _of_package(one: _Installed, moved: list[str], locked: str | None, prefix: Path) -> Drift:
    is_other_release = one.version != locked
    text = f"from {one.origin}" if one.origin else ""
    if not (is_other_release and record.is_as_listed(prefix, one.listing)):
        text = f"{text} changed {_checksum(prefix, moved)}".strip()
    inside = [path for path in one.listing if not path.startswith("../")] if is_other_release else []
    return Drift(one.name, one.version, text, prefix, tuple(dict.fromkeys([*inside, *moved])))
