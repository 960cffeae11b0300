"""Pins for what is not a wheel on an index: git, a file's address, and releases with only an sdist."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.parser import BytesHeaderParser
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from tpuenv._internal.index.wheels import Catalogue, cutoff
from tpuenv._internal.model.manifest import Manifest, Pin, Source, Wheel, filename
from tpuenv._internal.model.target import with_extras
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.index import wheel_metadata
from tpuenv._internal.resolver.resolution import Resolver
from tpuenv._internal.resolver.resolver_errors import Unsolvable
from tpuenv._internal.sdist.checkout import Repository
from tpuenv._internal.sdist.from_source import Build, ensure
from tpuenv._internal.utils import logins, variables
from tpuenv.errors import FaultError, InputError, ResolutionError


def _login_of(wheel: Wheel) -> str:
    return (wheel.source and wheel.source.login) or wheel.download.login


def tools(
    requirements: Sequence[str], catalogue: Catalogue, resolver: Resolver, prefer: Mapping[str, Version]
) -> tuple[Wheel, ...]:
    """Pins what a build needs."""
    found = resolver(requirements, (), prefer).versions if requirements else {}
    return tuple(replace(catalogue.pin(name, found[name]), layer="tools") for name in sorted(found))


@dataclass
class Sources:
    catalogue: Catalogue
    resolver: Resolver
    base: Manifest
    """The OS and the interpreter."""
    earlier: Sequence[Wheel] = ()
    """Pins that may stay."""
    pinned: dict[str, Wheel] = field(default_factory=dict)

    @property
    def _store(self) -> Store:
        return self.catalogue.store

    def direct(self, address: str) -> Wheel:
        """Pins the wheel for a requirement's URL, and builds it if that names a source."""
        url, login = logins.split(address)
        # A file of the project may have changed under its name, so it is always read again.
        if not url.startswith("./"):
            for earlier in self.earlier:
                if earlier.asked == url and _login_of(earlier) == login:
                    return earlier
        bare, _, fragment = url.partition("#")
        options = {key: values[0] for key, values in parse_qs(fragment).items()}
        source = Source(subdirectory=options.get("subdirectory", ""))
        if url.startswith("git+"):
            wheel = self._built(self._commit(bare.removeprefix("git+"), login, source))
        else:
            pin = self._download(bare, login, options.get("sha256"))
            wheel = (
                self._wheel(pin)
                if pin.filename.endswith(".whl")
                else self._built(replace(source, archive=pin))
            )
        return replace(wheel, asked=url)

    def as_local(self, requirement: Requirement, folder: Path) -> Requirement:
        """Points the requirement at a copy of its wheel, which a resolver reads with no login or build."""
        pin = self.direct(requirement.url or "")
        if pin.name != requirement.name:
            raise InputError(
                logins.redact(f"{pin.asked} holds {pin.name}, not {requirement.name}."), "Correct the name."
            )
        ensure([pin], self.base, self._store)
        self.pinned[pin.name] = pin
        (folder / pin.filename).symlink_to(self._store.fetch(pin))
        return Requirement(
            f"{with_extras(pin.name, requirement.extras)} @ {(folder / pin.filename).as_uri()}"
        )

    def pin(self, name: str, version: Version, keep: frozenset[str]) -> Wheel:
        if name in self.pinned:
            return self.pinned[name]
        if version in self.catalogue.wheels(name) or version not in self.catalogue.sdists(name):
            return self.catalogue.pin(name, version, keep)
        archive = self.catalogue.file_pin(name, version, self.catalogue.sdists(name)[version])
        for earlier in self.earlier:
            if earlier.source and not earlier.asked and earlier.download.sha256 == archive.sha256:
                return replace(earlier, source=replace(earlier.source, archive=archive))
        built = self._built(Source(archive=archive))
        if (built.name, Version(built.version).public) != (name, version.public):
            raise ResolutionError(
                f"{archive.filename} builds {built.name} {built.version}, and not what its name says.",
                "Choose another release.",
                packages=[name],
            )
        self.earlier = [*self.earlier, built]
        return built

    def requirements_of(self, name: str, version: Version) -> tuple[str, ...]:
        """Builds a release that has only an sdist, and gives the lines of metadata that a resolver needs."""
        wheel = self.pin(name, version, frozenset())
        if not self._store.has(wheel):
            # The earlier pin stays even if this build's bytes differ, since only its metadata is wanted.
            wheel = self._built(Source(archive=wheel.download))
        with zipfile.ZipFile(self._store.fetch(wheel)) as archive:
            metadata = BytesHeaderParser().parsebytes(wheel_metadata(archive))
        keys = ("Requires-Python", "Provides-Extra", "Requires-Dist")
        return tuple(f"{key}: {value}" for key in keys for value in metadata.get_all(key, ()))

    def _commit(self, url: str, login: str, source: Source) -> Source:
        parts = urlsplit(url)
        path, _, ref = parts.path.partition("@")
        repository = url.removesuffix(parts.path) + path
        with self._store.cache.scratch() as scratch:
            clone = Repository(repository, login, scratch / "clone", self._store)
            commit = clone.commit(ref, cutoff(self.catalogue.platform.as_of).isoformat())
        return replace(source, repository=repository, login=login, commit=commit)

    def _download(self, url: str, login: str, expected: str | None) -> Pin:
        if url.startswith("./"):
            path = self._store.project_folder / url
            if not path.is_file():
                raise InputError(f"There is no file {url}.", "Name it from the folder that holds images/.")
            sha256, size = self._store.add(path)
        else:
            with self._store.cache.scratch() as scratch:
                service = self._store.settings.at(url, login)
                self._store.download(variables.filled(url), service, scratch / "file")
                sha256, size = self._store.add(scratch / "file")
        if expected and expected != sha256:
            raise FaultError(
                f"{logins.redact(url)} has sha256 {sha256}, and its address says {expected}.",
                "Check the file.",
            )
        return Pin(name="", version="", url=url, login=login, sha256=sha256, size=size, destination="")

    def _wheel(self, pin: Pin) -> Wheel:
        try:
            name, version, _, tags = parse_wheel_filename(filename(pin.url))
        except InvalidWheelFilename:
            raise InputError(f"{pin.filename} is not a wheel's name.", "Name a wheel or an sdist.") from None
        minor = self.catalogue.platform.minor
        if not tags & self.catalogue.platform.ranks.keys():
            raise FaultError(
                f"{pin.filename} is not for Python {minor} on Linux x86-64.", "Name one that is."
            )
        return self.catalogue.as_wheel(replace(pin, name=name, version=str(version)))

    def _tools(self, requirements: Sequence[str], source: Source) -> tuple[Wheel, ...]:
        try:
            return tools(requirements, self.catalogue, self.resolver, {})
        except Unsolvable as error:
            raise ResolutionError(
                f"{source} needs tools that can't be had:\n{error}",
                "Move the as-of.",
                packages=[source.archive.name] if source.archive else [],
                reason=f"{source} needs tools that can't be had. {error.reason}",
            ) from None

    def _built(self, source: Source) -> Wheel:
        with self._store.cache.scratch() as work:
            build = Build(source, self.base, work, self._store)
            tools = self._tools(build.requires, source)
            if more := build.more_requirements(tools):
                tools = self._tools([*build.requires, *more], source)
            path = build.wheel(tools)
            sha256, size = self._store.add(path)
        pin = Pin(name="", version="", url=path.name, sha256=sha256, size=size, destination="")
        return replace(self._wheel(pin), source=replace(source, tools=tools))
