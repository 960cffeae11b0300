"""Pins for what is not a wheel on an index: git, a file's address, and releases with only an sdist."""

import zipfile
from collections.abc import Mapping, Sequence
from email.parser import BytesHeaderParser
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from tpuenv._internal.index.wheels import Catalogue, cutoff
from tpuenv._internal.model.manifest import Manifest, Pin, Source, Wheel
from tpuenv._internal.model.target import with_extras
from tpuenv._internal.network.index import wheel_metadata
from tpuenv._internal.resolver import resolvers
from tpuenv._internal.resolver.resolver_errors import Unsolvable
from tpuenv._internal.sdist.checkout import Repository
from tpuenv._internal.sdist.from_source import Build, ensure
from tpuenv._internal.utils import logins, variables
from tpuenv.errors import FaultError, InputError, ResolutionError


def tools(catalogue: Catalogue, needed: Sequence[str], prefer: Mapping[str, Version]) -> tuple[Wheel, ...]:
    """Pins what a build needs."""
    found = resolvers.uv(catalogue, needed, (), prefer).versions if needed else {}
    return tuple(replace(catalogue.pin(name, found[name]), layer="tools") for name in sorted(found))


class Sources:
    def __init__(self, catalogue: Catalogue, base: Manifest, earlier: Sequence[Wheel]) -> None:
        """`base` has the OS and the interpreter for builds, and `earlier` the pins that may stay."""
        self.catalogue, self.base, self._store = catalogue, base, catalogue.store
        self._earlier = list(earlier)
        self.pinned: dict[str, Wheel] = {}
        """The wheel of each requirement that has an address."""

    def direct(self, address: str) -> Wheel:
        """Pins the wheel for a requirement's URL, and builds it if that names a source."""
        url, login = logins.split(address)
        # A file of the project may have changed under its name, so it is always read again.
        if not url.startswith("./"):
            for earlier in self._earlier:
                its_login = (earlier.source and earlier.source.login) or earlier.download.login
                if (earlier.asked, its_login) == (url, login):
                    return earlier
        bare, _, fragment = url.partition("#")
        options = {key: values[0] for key, values in parse_qs(fragment).items()}
        source = Source(subdirectory=options.get("subdirectory", ""))
        if url.startswith("git+"):
            return replace(self._built(self._commit(bare.removeprefix("git+"), login, source)), asked=url)
        pin = self._download(bare, login, options.get("sha256"))
        if pin.filename.endswith(".whl"):
            return replace(self._wheel(pin), asked=url)
        return replace(self._built(replace(source, archive=pin)), asked=url)

    def as_local(self, requirement: Requirement, folder: Path) -> Requirement:
        """Points the requirement at a copy of its wheel, which a resolver reads with no login or build."""
        pin = self.direct(requirement.url or "")
        if pin.name != requirement.name:
            message = logins.redact(f"{pin.asked} holds {pin.name}, not {requirement.name}.")
            raise InputError(message, "Correct the name.")
        ensure([pin], self.base, self._store)
        self.pinned[pin.name] = pin
        link = folder / pin.filename
        link.symlink_to(self._store.fetch(pin))
        return Requirement(f"{with_extras(pin.name, requirement.extras)} @ {link.as_uri()}")

    def pin(self, name: str, version: Version, keep: frozenset[str] = frozenset()) -> Wheel:
        """Pins a release, and builds it if it has only an sdist. `keep` has the hashes to prefer."""
        if name in self.pinned:
            return self.pinned[name]
        if version in self.catalogue.wheels(name) or version not in self.catalogue.sdists(name):
            return self.catalogue.pin(name, version, keep)
        archive = self.catalogue.file_pin(name, version, self.catalogue.sdists(name)[version])
        for earlier in self._earlier:
            if earlier.source and not earlier.asked and earlier.download.sha256 == archive.sha256:
                return replace(earlier, source=replace(earlier.source, archive=archive))
        built = self._built(Source(archive=archive))
        if (built.name, Version(built.version).public) != (name, version.public):
            raise ResolutionError(
                f"{archive.filename} builds {built.name} {built.version}, and not what its name says.",
                "Choose another release.",
                packages=[name],
            )
        self._earlier.append(built)
        return built

    def requirements_of(self, name: str, version: Version) -> tuple[str, ...]:
        """Builds a release that has only an sdist, and gives the lines of metadata that a resolver needs."""
        wheel = self.pin(name, version)
        if not self._store.has(wheel):
            # The earlier pin stays even if this build's bytes differ, since only its metadata is wanted.
            wheel = self._built(Source(archive=wheel.download))
        return self.metadata(wheel)

    def built_before(self) -> list[Wheel]:
        """Lists the earlier pins that were built from an index's sdist."""
        return [one for one in self._earlier if one.source and not one.asked]

    def metadata(self, wheel: Wheel) -> tuple[str, ...]:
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
            message = f"{logins.redact(url)} has sha256 {sha256}, and its address says {expected}."
            raise FaultError(message, "Check the file.")
        return Pin(name="", version="", url=url, login=login, sha256=sha256, size=size, destination="")

    def _wheel(self, pin: Pin) -> Wheel:
        try:
            name, version, _, tags = parse_wheel_filename(pin.filename)
        except InvalidWheelFilename:
            raise InputError(f"{pin.filename} is not a wheel's name.", "Name a wheel or an sdist.") from None
        minor = self.catalogue.platform.minor
        if not tags & self.catalogue.platform.ranks.keys():
            message = f"{pin.filename} is not for Python {minor} on Linux x86-64."
            raise FaultError(message, "Name one that is.")
        return self.catalogue.as_wheel(replace(pin, name=name, version=str(version)))

    def _tools(self, source: Source, requirements: Sequence[str]) -> tuple[Wheel, ...]:
        try:
            return tools(self.catalogue, requirements, {})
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
            tools = build.tools(partial(self._tools, source))
            path = build.wheel(tools)
            sha256, size = self._store.add(path)
        pin = Pin(name="", version="", url=path.name, sha256=sha256, size=size, destination="")
        return replace(self._wheel(pin), source=replace(source, tools=tools))
