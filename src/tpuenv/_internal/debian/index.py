"""Debian's package indexes: fetched, checked against the signed release file, and looked up by name."""

import datetime
import lzma
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path

import msgspec
import pysequoia
from debian.deb822 import Deb822, Release
from debian.debian_support import Version

from tpuenv._internal.debian.package import Package, relations
from tpuenv._internal.model.manifest import Deb
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.settings import DEBIAN, Service
from tpuenv._internal.utils import files, places, ui
from tpuenv._internal.utils.logins import redact
from tpuenv.errors import InputError, NotFoundError, OutsideError, UnreachableError

RELEASE = "bookworm"
SUITES = {"debian": RELEASE, "debian-security": f"{RELEASE}-security"}
KEYRING = places.DATA / "debian-archive-keyring.gpg"
"""A copy of that file in Debian's package debian-archive-keyring 2023.3+deb12u2."""
_KEYRING_VARIABLE = "TPUENV_DEBIAN_KEYRING"
_PACKAGES = "main/binary-amd64/Packages.xz"
_KEYS = re.compile(rb"\n(Package|Provides|Essential): *(.*)")
_HINT = "The mirror may be in the middle of an update. Try again, or set TPUENV_DEBIAN_MIRROR."


class Index:
    """Parsing all 60,000 paragraphs takes many seconds, so each is parsed when it is first asked for."""

    def __init__(self, texts: Mapping[str, bytes]) -> None:
        """`texts` holds each archive's Packages file."""
        self.essential: set[str] = set()
        self._paragraphs: dict[str, list[tuple[str, bytes]]] = defaultdict(list)
        self._providers: dict[str, set[str]] = defaultdict(set)
        self._parsed: dict[str, list[Package]] = {}
        for archive, text in texts.items():
            for paragraph in text.split(b"\n\n"):
                keys = dict(_KEYS.findall(b"\n" + paragraph))
                if name := keys.get(b"Package", b"").decode():
                    self._paragraphs[name].append((archive, paragraph))
                    if keys.get(b"Essential") == b"yes":
                        self.essential.add(name)
                    for provided, *_ in relations(keys.get(b"Provides", b"").decode()):
                        self._providers[provided.name].add(name)

    @property
    def names(self) -> list[str]:
        return list(self._paragraphs)

    def versions(self, name: str) -> list[Package]:
        """Lists them newest first. A version in both archives is taken from the main one, which keeps it."""
        if name not in self._parsed:
            found: dict[Version, Package] = {}
            for archive, paragraph in self._paragraphs.get(name, ()):
                try:
                    package = _package(archive, Deb822(paragraph))
                    found.setdefault(Version(package.pin.version), package)
                except (KeyError, ValueError, msgspec.ValidationError) as error:
                    raise OutsideError(f"Debian's index is damaged at {name}: {error}.", _HINT) from None
            self._parsed[name] = [found[version] for version in sorted(found, reverse=True)]
        return self._parsed[name]

    def providers(self, name: str) -> set[str]:
        return self._providers.get(name, set())


def _package(archive: str, control: Deb822) -> Package:
    pin = {
        "name": control["Package"],
        "version": control["Version"],
        "url": f"{DEBIAN}/{archive}/{control['Filename']}",
        "sha256": control["SHA256"],
        "size": int(control["Size"]),
        "destination": "/",
        # The index has no sha1, so it is computed once the package is chosen.
        "sha1": "",
    }
    return Package.of(msgspec.convert(pin, Deb), control)


def load_index(store: Store) -> Index:
    try:
        return Index({name: lzma.decompress(_fetch(store, name).read_bytes()) for name in SUITES})
    except (lzma.LZMAError, ValueError) as error:
        raise OutsideError(f"Debian's index is damaged: {error}.", _HINT) from None


def _fetch(store: Store, archive: str) -> Path:
    service, failures = store.settings.debian[archive], []
    for mirror in service.urls:
        try:
            return _fetch_from(store, mirror, SUITES[archive], service)
        except UnreachableError as error:
            failures.append(error)
    reasons = "".join(f"\n  {error.message}" for error in failures)
    raise UnreachableError(
        f"The index of {SUITES[archive]} can't be read:{reasons}", failures[0].hint or _HINT
    )


def _fetch_from(store: Store, mirror: str, suite: str, service: Service) -> Path:
    folder = f"{mirror}/dists/{suite}"
    url = f"{folder}/InRelease"
    release = _signed_release(store.http.get(url, service).content, suite, redact(url))
    try:
        listed = [row["sha256"] for row in release.get("SHA256", ()) if row["name"] == _PACKAGES]
    except (KeyError, TypeError, ValueError):
        listed = []
    if not listed or not re.fullmatch("[0-9a-f]{64}", sha256 := listed[0]):
        raise UnreachableError(redact(f"{folder}/InRelease gives no hash for {_PACKAGES}."))
    path = store.cache.path("indexes", sha256)
    with store.cache.lock("indexes", sha256), store.cache.scratch() as scratch:
        if not (path.exists() and files.file_hash(path) == sha256):
            partial, url = scratch / "index", f"{folder}/{_PACKAGES}"
            try:
                # This address can't change between the two requests, as the plain one can.
                store.download(f"{url.rpartition('/')[0]}/by-hash/SHA256/{sha256}", service, partial)
            except NotFoundError:
                store.download(url, service, partial)
            if (found := files.file_hash(partial)) != sha256:
                raise UnreachableError(redact(f"{url} has sha256 {found}, and InRelease says {sha256}."))
            os.replace(partial, path)
        os.utime(path)
    return path


def _signed_release(data: bytes, suite: str, url: str) -> Release:
    """Gives the signed part of `InRelease`, if a trusted key has signed it for this suite."""
    keys = _trusted_keys()
    try:
        text = pysequoia.verify(bytes=data, store=lambda _: keys).bytes or b""
    except (RuntimeError, OSError):
        raise UnreachableError(
            f"{url} has no valid signature by Debian.",
            f"Check the mirror and this machine's clock. If the mirror signs with a key of its own, name "
            f"that key's file in {_KEYRING_VARIABLE}.",
        ) from None
    release = Release(text.decode(errors="replace"))
    # The same keys sign other suites, whose packages would not fit together with ours.
    if (codename := release.get("Codename", "")) != suite:
        raise UnreachableError(f"{url} is that of {codename!r}, and not of {suite}.", "Check the mirror.")
    with suppress(ValueError):
        until = parsedate_to_datetime(release.get("Valid-Until", "")).date()
        if until < datetime.datetime.now(datetime.timezone.utc).date():
            ui.warn(f"{url} expired on {until}, so this mirror lacks the security updates since then.")
    return release


def _trusted_keys() -> list[pysequoia.Cert]:
    keys = pysequoia.Cert.split_file(str(KEYRING))
    if path := os.environ.get(_KEYRING_VARIABLE):
        try:
            keys += pysequoia.Cert.split_file(path)
        except (RuntimeError, OSError, ValueError):
            raise InputError(
                f"{path}, which {_KEYRING_VARIABLE} names, can't be read as OpenPGP keys.",
                "Export the public key with `gpg --export`, or unset the variable.",
            ) from None
    return keys
