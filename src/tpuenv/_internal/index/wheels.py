"""Which file of a release goes into the image."""

import datetime
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, urlsplit

from msgspec import structs
from packaging import tags
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage

from tpuenv._internal.compat import releases
from tpuenv._internal.compat.releases import LIBTPU
from tpuenv._internal.index.extra_indexes import Extra, canonical
from tpuenv._internal.index.libtpu_files import is_placeholder
from tpuenv._internal.index.origins import Origins
from tpuenv._internal.model import markers
from tpuenv._internal.model.manifest import Manifest, Pin, Wheel, site_packages
from tpuenv._internal.network.downloads import WORKERS, Store
from tpuenv._internal.network.index import COMPILED, wheel_metadata
from tpuenv._internal.network.settings import PYPI_FILES
from tpuenv._internal.utils import logins, parallel, variables
from tpuenv.errors import DeniedError, ResolutionError

GLIBC_MINOR = markers.GLIBC_MINOR
UNPINNED = "unpinned"
"""The hash of a libtpu that the index refuses, while a lock is made. It is never written to a lock."""
_PYPI_FOLDERS = re.compile(r"/([0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60})/[^/]+\Z")
"""PyPI files a package under its BLAKE2 hash, and most mirrors keep that path."""


@dataclass(frozen=True)
class Platform:
    """The Python and the date for which packages are chosen."""

    python: str
    """The interpreter's full version."""
    as_of: datetime.date

    @property
    def minor(self) -> str:
        return ".".join(self.python.split(".")[:2])

    def applying(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        return markers.applying(requirements, self.python)

    @cached_property
    def ranks(self) -> dict[tags.Tag, int]:
        """The tags that the image accepts, best first."""
        return {tag: rank for rank, tag in enumerate(markers.wheel_tags(self.minor))}


def today() -> datetime.date:
    return datetime.datetime.now(datetime.timezone.utc).date()


def cutoff(as_of: datetime.date) -> datetime.datetime:
    """The end of that day in UTC."""
    return datetime.datetime.combine(as_of, datetime.time(23, 59, 59), datetime.timezone.utc)


class Catalogue:
    """The indexes as one platform sees them. `any_python` is for taking a C library out of a wheel."""

    def __init__(
        self, store: Store, platform: Platform, origins: Origins | None = None, *, any_python: bool = False
    ) -> None:
        self.origins = origins or Origins(store)
        self.store, self.platform, self._any_python = store, platform, any_python
        self._wheels: dict[str, dict[Version, list[DistributionPackage]]] = {}
        self._offered: dict[str, dict[Version, list[DistributionPackage]]] = {}
        self._releases: dict[tuple[str, Version], releases.Release] = {}

    def at(self, python: str = "", as_of: datetime.date | None = None) -> "Catalogue":
        """Gives the same indexes for another Python, or on another date."""
        platform = Platform(python or self.platform.python, as_of or self.platform.as_of)
        return Catalogue(self.store, platform, self.origins)

    def wheels(self, package: str) -> dict[Version, list[DistributionPackage]]:
        """The usable wheels of each release, best first."""
        # What is known of libtpu changes when the index is asked, so it is never remembered.
        if package not in self._wheels or package == LIBTPU:
            found: dict[Version, list[DistributionPackage]] = {}
            for _, version, file in sorted(self._ranked(package), key=lambda row: row[0], reverse=True):
                found.setdefault(version, []).append(file)
            self._wheels[package] = found
        return self._wheels[package]

    def prefetch(self, packages: Iterable[str]) -> None:
        """Asks the index about these packages in parallel, so that later questions need no request."""
        parallel.each(self.wheels, packages, WORKERS)

    def offered(self, package: str) -> dict[Version, list[DistributionPackage]]:
        """Gives each release that was uploaded by the date, whichever platform it is for, with its files."""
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
        found: dict[Version, DistributionPackage] = {}
        for version, listed in self.offered(package).items():
            # A release with compiled wheels for other Pythons would be too hard to build.
            is_compiled = any(COMPILED.search(file.filename) for file in listed)
            if is_compiled or version in self.wheels(package):
                continue
            for file in listed:
                if file.package_type == "sdist" and self._runs_on(file.requires_python):
                    found.setdefault(version, file)
        return found

    def usable(self, package: str) -> list[Version]:
        """Lists the releases that can be installed, from a wheel or from source."""
        return sorted({*self.wheels(package), *self.sdists(package)})

    def _ranked(self, package: str) -> Iterator[tuple[tuple[object, ...], Version, DistributionPackage]]:
        """Gives each wheel that could be installed, after a key by which the better ones sort higher."""
        ranks = self.platform.ranks
        systems = {tag.platform for tag in ranks}
        for file in (file for found in self.offered(package).values() for file in found):
            with suppress(InvalidWheelFilename, InvalidVersion):
                _, version, build, own_tags = parse_wheel_filename(file.filename)
                rank = min((ranks[tag] for tag in own_tags if tag in ranks), default=None)
                suits_system = any(tag.platform in systems and not tag.abi.endswith("t") for tag in own_tags)
                if rank is not None and self._runs_on(file.requires_python):
                    yield (not file.is_yanked, -rank, build, file.filename), version, file
                elif self._any_python and suits_system:
                    yield (not file.is_yanked, -len(ranks), build, file.filename), version, file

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
        wheels = self.wheels(package)
        return [version for version in wheels if not all(map(is_placeholder, wheels[version]))]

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
        file = min(found, key=lambda file: (file.digests.get("sha256") not in keep, is_placeholder(file)))
        return self.as_wheel(self.file_pin(package, version, file))

    def as_wheel(self, pin: Pin) -> Wheel:
        return Wheel(**structs.asdict(structs.replace(pin, destination=site_packages(self.platform.minor))))

    def _index_with(self, package: str, file: DistributionPackage) -> Extra | None:
        return next((extra for extra, listed in self.origins.listings(package) if file in listed), None)

    def file_pin(self, package: str, version: Version, file: DistributionPackage) -> Pin:
        if is_placeholder(file):
            return _unpinned(version)
        extra = self._index_with(package, file)
        if extra:
            url = variables.as_stored(logins.split(file.url)[0], extra.url)
            login, index = extra.login_for(url), canonical(extra.url)
        else:
            url, login, index = _public_url(package, file), "", ""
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
        pin = Pin(name=package, version=str(version), url=url, sha256=sha256, size=size, destination="")
        return structs.replace(pin, login=login, index=index)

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


def requirements_of(wheel: zipfile.ZipFile, lock: Manifest) -> list[Requirement]:
    """Lists what a wheel requires on the lock's Python, with no extra. Invalid lines are skipped."""
    platform, found = Platform(lock.interpreter.version, lock.as_of), []
    for line in parse_email(wheel_metadata(wheel))[0].get("requires_dist", []):
        with suppress(ValueError):
            found += platform.applying([Requirement(line)])
    return found
