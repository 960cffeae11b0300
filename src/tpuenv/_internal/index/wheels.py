"""Which file of a release goes into the image."""

import datetime
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, urlsplit

from msgspec import structs
from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage

from tpuenv._internal.compat import releases
from tpuenv._internal.compat.releases import LIBTPU
from tpuenv._internal.index.extra_indexes import Extra, place
from tpuenv._internal.index.libtpu_files import LibtpuFiles, is_stand_in
from tpuenv._internal.index.origins import Origins
from tpuenv._internal.model import markers
from tpuenv._internal.model.manifest import Pin, Wheel, site_packages
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.settings import PYPI_FILES
from tpuenv._internal.utils import logins, variables
from tpuenv.errors import DeniedError, ResolutionError

GLIBC_MINOR = 36
"""Debian 12's."""
UNPINNED = "unpinned"
"""Stands for the hash of a libtpu that the index refuses, while a lock is made. No lock holds it."""
_PYPI_FOLDERS = re.compile(r"/([0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60})/[^/]+\Z")
"""PyPI files a package under its BLAKE2 hash, and most mirrors keep that path."""
_LEGACY = {17: "manylinux2014_x86_64", 12: "manylinux2010_x86_64", 5: "manylinux1_x86_64"}


@dataclass(frozen=True)
class Platform:
    """What a resolution is for."""

    python: str
    """The interpreter's full version."""
    as_of: datetime.date

    @property
    def minor(self) -> str:
        return ".".join(self.python.split(".")[:2])

    @property
    def markers(self) -> dict[str, str]:
        return markers.environment(self.python)

    def applying(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        """Keeps the requirements whose markers hold on this platform."""
        return [
            r for r in requirements if r.marker is None or r.marker.evaluate(self.markers | {"extra": ""})
        ]

    @cached_property
    def ranks(self) -> dict[tags.Tag, int]:
        """The tags that the image accepts, best first."""
        platforms = []
        for minor in range(GLIBC_MINOR, 4, -1):
            platforms.append(f"manylinux_2_{minor}_x86_64")
            if minor in _LEGACY:
                platforms.append(_LEGACY[minor])
        platforms.append("linux_x86_64")
        version = Version(self.python).release[:2]
        abi = f"cp{version[0]}{version[1]}"
        order = [
            *tags.cpython_tags(version, [abi], platforms),
            *tags.compatible_tags(version, abi, platforms),
        ]
        return {tag: rank for rank, tag in enumerate(dict.fromkeys(order))}


def cutoff(as_of: datetime.date) -> datetime.datetime:
    """The end of that day in UTC."""
    return datetime.datetime.combine(as_of, datetime.time(23, 59, 59), datetime.timezone.utc)


class Catalogue:
    """The index as one platform sees it. `any_python` is for taking a C library out of a wheel."""

    def __init__(
        self,
        store: Store,
        platform: Platform,
        *,
        any_python: bool = False,
        origins: Origins | None = None,
    ) -> None:
        self.origins = origins or Origins(store, LibtpuFiles(store))
        self.extras = self.origins.others
        self.store, self.platform, self._any_python = store, platform, any_python
        self._wheels: dict[str, dict[Version, list[DistributionPackage]]] = {}
        self._offered: dict[str, dict[Version, list[DistributionPackage]]] = {}
        self._releases: dict[tuple[str, Version], releases.Release] = {}

    def wheels(self, package: str) -> dict[Version, list[DistributionPackage]]:
        """The usable wheels of each release, best first."""
        # What is known of libtpu changes when the index is asked, so it is never remembered.
        if package not in self._wheels or package == LIBTPU:
            found: dict[Version, list[DistributionPackage]] = {}
            for _, version, file in sorted(self._usable(package), key=lambda row: row[0], reverse=True):
                found.setdefault(version, []).append(file)
            self._wheels[package] = found
        return self._wheels[package]

    def offered(self, package: str) -> dict[Version, list[DistributionPackage]]:
        """Gives every file that was uploaded by the date, whichever platform it is for."""
        if package in self._offered and package != LIBTPU:
            return self._offered[package]
        found: dict[Version, list[DistributionPackage]] = {}
        for file in (file for _, listed in self.origins.listings(package) for file in listed):
            if not (file.upload_time and file.upload_time > cutoff(self.platform.as_of)):
                with suppress(InvalidVersion):
                    found.setdefault(Version(file.version or ""), []).append(file)
        self._offered[package] = found
        return found

    def sdists(self, package: str) -> dict[Version, DistributionPackage]:
        """Gives the releases that have no usable wheel, and that we are willing to build."""
        found = {}
        for version, listed in self.offered(package).items():
            # A release with compiled wheels for other Pythons would be too hard to build.
            is_compiled = any(re.search(r"-cp3.*linux", file.filename) for file in listed)
            if is_compiled or version in self.wheels(package):
                continue
            sources = [
                file
                for file in listed
                if file.package_type == "sdist" and self._runs_on(file.requires_python)
            ]
            if sources:
                found[version] = sources[0]
        return found

    def _usable(self, package: str) -> Iterator[tuple[tuple[object, ...], Version, DistributionPackage]]:
        """Gives each wheel that could be installed, after a key by which the better ones sort higher."""
        ranks = self.platform.ranks
        systems = {tag.platform for tag in ranks}
        for file in (file for found in self.offered(package).values() for file in found):
            try:
                _, version, build, offered = parse_wheel_filename(file.filename)
                rank = min((ranks[tag] for tag in offered if tag in ranks), default=None)
                if rank is not None and self._runs_on(file.requires_python):
                    yield (not file.is_yanked, -rank, build, file.filename), version, file
                elif self._any_python and any(
                    tag.platform in systems and not tag.abi.endswith("t") for tag in offered
                ):
                    yield (not file.is_yanked, -len(ranks), build, file.filename), version, file
            except (InvalidWheelFilename, InvalidVersion):
                continue

    def _runs_on(self, requires_python: str | None) -> bool:
        try:
            return self.platform.python in SpecifierSet(requires_python or "")
        except InvalidSpecifier:
            return True

    def matching(self, package: str, specifier: SpecifierSet) -> list[Version]:
        self.look_up(package, specifier)
        return sorted(specifier.filter(self.wheels(package)))

    def pinnable(self, package: str) -> list[Version]:
        """Lists the releases of which we know a real file."""
        return [
            version for version, found in self.wheels(package).items() if not all(map(is_stand_in, found))
        ]

    def look_up(self, package: str, specifier: SpecifierSet) -> None:
        """Asks the index for libtpu if no earlier pin suits. For any other package it is asked anyway."""
        if package == LIBTPU and not list(specifier.filter(self.pinnable(package))):
            self.origins.libtpu.ask_index(specifier)

    def release(self, package: str, version: Version) -> releases.Release | None:
        """Looks a release up in our table, or reads its metadata if it is newer than the table."""
        if known := releases.find(package, version):
            return known
        if (package, version) not in self._releases:
            if not (found := self.wheels(package).get(version)):
                return None
            extra = self._index_with(package, found[0])
            service = self.store.settings.at(extra.url, extra.login) if extra else None
            metadata = self.store.index.metadata(found[0], service)
            self._releases[package, version] = releases.from_metadata(metadata)
        return self._releases[package, version]

    def pin(self, package: str, version: Version, keep: frozenset[str] = frozenset()) -> Wheel:
        """Pins the release's best wheel, or the one whose hash is in `keep`.

        A libtpu that the index refuses has `UNPINNED` as its `sha256`.
        """
        self.look_up(package, SpecifierSet(f"=={version}"))
        found = self.wheels(package).get(version)
        if not found:
            raise ResolutionError(
                f"{package} {version} has no wheel for Python {self.platform.minor} on Linux x86-64 "
                f"as of {self.platform.as_of}.",
                "Choose another version or a later date.",
                packages=[package],
            )
        file = min(found, key=lambda file: (file.digests.get("sha256") not in keep, is_stand_in(file)))
        return self.as_wheel(self.file_pin(package, version, file))

    def as_wheel(self, pin: Pin) -> Wheel:
        return Wheel(**structs.asdict(structs.replace(pin, destination=site_packages(self.platform.minor))))

    def _index_with(self, package: str, file: DistributionPackage) -> Extra | None:
        return next((extra for extra, listed in self.origins.listings(package) if file in listed), None)

    def file_pin(self, package: str, version: Version, file: DistributionPackage) -> Pin:
        if is_stand_in(file):
            return _unpinned(version)
        extra = self._index_with(package, file)
        url = (
            variables.as_stored(logins.split(file.url)[0], extra.url) if extra else _public_url(package, file)
        )
        login = extra.login_for(url) if extra else ""
        sha256, size = file.digests.get("sha256"), file.size
        if sha256 is None or size is None:
            service = self.store.settings.at(url, login) if extra else self.store.settings.pypi
            with self.store.cache.scratch() as scratch:
                try:
                    self.store.download(file.url, service, scratch / "file")
                except DeniedError:
                    if package == LIBTPU:
                        return _unpinned(version)
                    raise
                measured, size = self.store.add(scratch / "file")
                sha256 = sha256 or measured
        return Pin(
            name=package,
            version=str(version),
            url=url,
            login=login,
            index=place(extra.url) if extra else "",
            sha256=sha256,
            size=size,
            destination="",
        )

    def hashes(self, pin: Wheel) -> list[str]:
        """Lists the hash of every wheel of that release which pip might prefer on some Linux x86-64."""
        if pin.source and pin.source.archive:
            return [pin.source.archive.sha256]
        # libtpu's line must be the same whether or not the index has listed its other files.
        if pin.name == LIBTPU or not pin.url.startswith(PYPI_FILES):
            return [pin.sha256]
        found = self.wheels(pin.name).get(Version(pin.version), ())
        return sorted({pin.sha256, *(file.digests["sha256"] for file in found if "sha256" in file.digests)})


def pinned(wheels: Iterable[Wheel]) -> tuple[Wheel, ...]:
    return tuple(wheel for wheel in wheels if wheel.sha256 != UNPINNED)


def _unpinned(version: Version) -> Pin:
    page = f"https://pypi.org/project/{LIBTPU}/{version}/"
    return Pin(name=LIBTPU, version=str(version), url=page, sha256=UNPINNED, size=0, destination="")


def _public_url(package: str, file: DistributionPackage) -> str:
    """Gives PyPI's address of a file that may have been found on a mirror."""
    if file.url.startswith(f"{PYPI_FILES}/"):
        return file.url
    if folders := _PYPI_FOLDERS.search(urlsplit(file.url).path):
        return f"{PYPI_FILES}/packages/{folders[1]}/{quote(file.filename)}"
    # PyPI redirects from this address, provided that the uploader declared the tag in the file's name.
    # Where it doesn't, a download looks the file up in the index.
    python_tag = file.filename.split("-")[-3] if file.package_type == "wheel" else "source"
    return f"{PYPI_FILES}/packages/{python_tag}/{package[0]}/{package}/{quote(file.filename)}"
