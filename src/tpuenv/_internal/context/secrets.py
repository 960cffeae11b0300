"""Keeping secrets out of locks and images, but for those that `allow-secrets` names.

These checks are not made when a target is read, so that one with a secret can still be listed.
"""

import hashlib
import io
import os
import posixpath
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from tpuenv._internal.archive import nested
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.context import key_files
from tpuenv._internal.context.key_files import Verdict
from tpuenv._internal.model.manifest import File, Manifest, Pin, Wheel
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.settings import PYPI_FILES
from tpuenv._internal.utils import credentials, files, logins, ui
from tpuenv.errors import InputError

MAX_SHOWN = 10
_FOR_VARIABLE = "Set a variable when you run the image, with --env."
_FOR_ADDRESS = "Write a variable in its place, like https://${USER}:${TOKEN}@host/path, and export that."
_FOR_FILE = "Name a file in .dockerignore or .gitignore, and mount it at run time."
_FOR_PACKAGE = "Keep the file out of the package, and mount it at run time."
_WORTH_A_RECORD = 1 << 14
"""The verdict on a file of this size is cached. A smaller one is searched as fast as a record is read."""

Secret = tuple[str, str, str]
"""What `allow-secrets` would call it, what is wrong, and the better way."""


def _in_variables(env: Mapping[str, str]) -> Iterator[Secret]:
    for name, value in env.items():
        kind, _ = key_files.search(io.BytesIO(value.encode()))
        if kind or credentials.in_variable(name, value) or logins.holds_secret(value):
            yield name, f"the variable {name} holds a credential", _FOR_VARIABLE


def _in_rehearsals(rehearsals: Mapping[str, Sequence[str]]) -> Iterator[Secret]:
    for name, command in rehearsals.items():
        settings = dict(argument.lstrip("-").partition("=")[::2] for argument in command if "=" in argument)
        if any(_in_variables({"": " ".join(command), **settings})):
            yield name, f"the rehearsal {name} holds a credential", "It has no network, so it needs none."


def _in_addresses(addresses: Iterable[str]) -> Iterator[Secret]:
    for address in addresses:
        if logins.holds_secret(address):
            # The path and the query aren't shown, since one may hold a secret that we don't know as such.
            host = urlsplit(logins.split(address)[0]).hostname or "localhost"
            yield host, f"an address on {host} holds a credential", _FOR_ADDRESS


def _addresses_of(wheels: Iterable[Wheel]) -> Iterator[str]:
    for wheel in wheels:
        yield from (logins.join(wheel.url, wheel.login), wheel.asked, wheel.index)
        if source := wheel.source:
            yield logins.join(source.repository, source.login)
            if source.archive:
                yield logins.join(source.archive.url, source.archive.login)
            yield from _addresses_of(source.tools)


def _is_users(wheel: Wheel) -> bool:
    """Says whether the wheel may be the user's: neither PyPI nor a framework's vendor publishes it."""
    pin = wheel.download
    if pin.url.startswith(f"{PYPI_FILES}/"):
        return False
    # The index's client takes long to import, and most locks have no other wheels.
    from tpuenv._internal.index.extra_indexes import is_vendors

    return not is_vendors(pin.index or pin.url)


@cache
def _rules_hash() -> str:
    """Hashes the code that searches files, which a cached verdict must not outlive."""
    modules = (nested, credentials, key_files)
    return files.digest(b"".join(Path(str(module.__file__)).read_bytes() for module in modules))


@dataclass(frozen=True)
class _Search:
    target: Target
    root: Path
    cache: Cache
    unseen: list[File | Wheel] = field(default_factory=list)
    """The pins whose content was not at hand."""

    @cached_property
    def _allowed(self) -> set[PurePosixPath]:
        names = {posixpath.normpath(name.replace("\\", "/")) for name in self.target.allow_secrets}
        # The project as a whole can't be allowed, as that would say nothing of any secret.
        return {PurePosixPath(name) for name in names - {".", "/"}}

    def _is_allowed(self, path: str) -> bool:
        return not self._allowed.isdisjoint([PurePosixPath(path), *PurePosixPath(path).parents])

    def pins(self, pins: Iterable[File | Wheel]) -> Iterator[Secret]:
        for pin in pins:
            if isinstance(pin, File):
                yield from self._file(pin)
            elif _is_users(pin):
                yield from self._wheel(pin)

    def _content(self, pin: Pin) -> Path | None:
        """Finds the pinned bytes. A stale lock still builds from the cache, which has the file as it was."""
        places = [self.cache.root / "files" / pin.sha256]
        if pin.url.startswith("./"):
            places.append(self.root / pin.url)
        readable = (path for path in places if os.path.isfile(path) and os.access(path, os.R_OK))
        return next((path for path in readable if files.file_hash(path) == pin.sha256), None)

    def _verdict(self, pin: File | Wheel) -> Verdict:
        key = files.digest(f"{_rules_hash()} {pin.sha256}".encode()) if pin.size >= _WORTH_A_RECORD else ""
        if key and (known := self.cache.read_record("verdicts", key, Verdict)):
            return known
        if (path := self._content(pin)) is None:
            self.unseen.append(pin)
            return Verdict()
        verdict = key_files.examine(path)
        if key:
            self.cache.write_record("verdicts", key, verdict)
        return verdict

    def _file(self, pin: File) -> Iterator[Secret]:
        if self._is_allowed(pin.url):
            return
        name = PurePosixPath(pin.url)
        real = os.path.basename(os.path.realpath(self.root / name))
        verdict = self._verdict(pin)
        inside = next((key_files.within(*member) for member in verdict.members.items()), "")
        names = (name.name, real, posixpath.basename(pin.destination))
        if fault := inside or key_files.fault(verdict, names):
            link = f" is a link to {real}, which" if real != name.name else ""
            yield str(name), f"{name}{link} {fault}", _FOR_FILE

    def _wheel(self, pin: Wheel) -> Iterator[Secret]:
        is_named = any(canonicalize_name(name) == pin.name for name in self.target.allow_secrets)
        if is_named or (pin.download.url.startswith("./") and self._is_allowed(pin.download.url)):
            return
        verdict = self._verdict(pin)
        if verdict.fault:
            yield pin.name, f"the package {pin.name} {verdict.fault}", _FOR_PACKAGE
        for member, fault in verdict.members.items():
            if not (self._is_allowed(member) or self._is_copy_of_allowed(pin, member)):
                yield member, f"the package {pin.name} {key_files.within(member, fault)}", _FOR_PACKAGE

    def _is_copy_of_allowed(self, pin: Wheel, member: str) -> bool:
        """Says whether a wheel's member is a copy of a file that is allowed by its path in the project."""
        name = posixpath.basename(member)
        inside = [path for path in self._allowed if not (path.is_absolute() or ".." in path.parts)]
        places = [self.root / path for path in inside]
        namesakes = [Path(top, name) for place in places for top, _, names in os.walk(place) if name in names]
        hashes = {files.file_hash(path) for path in (*places, *namesakes) if os.path.isfile(path)}
        wheel = self._content(pin) if hashes else None
        if not (wheel and zipfile.is_zipfile(wheel)):
            return False
        with zipfile.ZipFile(wheel) as archive, suppress(*nested.DAMAGE, RuntimeError, KeyError):
            return hashlib.sha256(archive.read(member)).hexdigest() in hashes
        return False


def _refuse(secrets: Iterable[Secret], target: Target, then: str = "") -> None:
    found = [secret for secret in dict.fromkeys(secrets) if secret[0] not in target.allow_secrets]
    if not found:
        return
    lines = [fault for _, fault, _ in found[:MAX_SHOWN]]
    if len(found) > MAX_SHOWN:
        lines.append(f"and {len(found) - MAX_SHOWN} more")
    ways = " ".join(dict.fromkeys(way for _, _, way in found))
    names = ", ".join(files.canonical(name).decode() for name, _, _ in found[:MAX_SHOWN])
    raise InputError(
        f"{target.name} would show secrets to whoever has its lock or its image:{ui.indented(lines)}",
        f"{ways}{then} If it is meant, add allow-secrets = [{names}] to the target, above any table.",
    )


def check_target(target: Target, own: Iterable[File], root: Path, cache: Cache) -> None:
    """Checks all that is known before an index is asked. `own` are the pins of the target's files."""
    in_text = [*_in_variables(target.env), *_in_addresses(target.addresses)]
    in_text += _in_rehearsals(target.rehearsals)
    _refuse([*in_text, *_Search(target, root, cache).pins(own)], target)


def check_wheels(wheels: Sequence[Wheel], target: Target, store: Store) -> None:
    """Checks the wheels of a lock in the making. An index may give an address with a token in it."""
    _refuse(_in_addresses(_addresses_of(wheels)), target)
    search = _Search(target, store.project_folder, store.cache)
    _refuse(search.pins(wheels), target)
    # A wheel that an earlier lock built may be gone from the cache. It is checked when it is built again.
    downloads = [pin for pin in search.unseen if isinstance(pin, Wheel) and not pin.source]
    store.fetch_all(downloads)
    _refuse(search.pins(downloads), target)


def check_lock(lock: Manifest, target: Target, root: Path, cache: Cache) -> Callable[[Pin], None]:
    """Checks a lock before it is put to use, with each of the user's files and wheels that is at hand.

    It needs no network. It returns a check for the remaining files, which a `Store` calls on fetching one.
    """
    search, relock = _Search(target, root, cache), f" Then run `tpuenv lock {target.name}`."
    in_text = [*_in_variables(lock.env), *_in_addresses(_addresses_of(lock.wheels))]
    _refuse([*in_text, *search.pins([*lock.files, *lock.wheels])], target, relock)

    def check_fetched(pin: Pin) -> None:
        waiting = [one for one in search.unseen if one.sha256 == pin.sha256]
        _refuse(_Search(target, root, cache).pins(waiting), target, relock)

    return check_fetched
