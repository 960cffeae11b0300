"""Which files of libtpu a lock can choose from, where the index may refuse that one package.

At first they are the earlier locks' pins, and a placeholder for each release in our own table. The index is
asked only when no pin suits. If it refuses, the placeholders stay, and one that is chosen gets no hash.
"""

import datetime
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.metadata import parse_email
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage

from tpuenv._internal.compat import releases
from tpuenv._internal.compat.releases import LIBTPU, Release
from tpuenv._internal.model.manifest import LIBRARY, Pin
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.index import wheel_metadata
from tpuenv.errors import DeniedError, InputError


class LibtpuFiles:
    def __init__(self, store: Store, pins: Iterable[Pin] = ()) -> None:
        """`pins` are the libtpus that earlier locks took from the main index."""
        self._store = store
        self._pinned = [_file(pin.filename, pin.version, pin.url, pin.sha256, pin.size) for pin in pins]
        self._known = releases.table()[LIBTPU]
        self.is_asked = False
        self.is_refused = False
        self.files = [*self._pinned, *(_placeholder(*release) for release in self._known.items())]
        """The list is changed in place, so that every `Catalogue` that holds it sees the index's answer."""

    def ask_index(self, wanted: SpecifierSet | None = None) -> None:
        if not self.is_asked:
            listed = []
            with suppress(DeniedError):
                listed = self._store.index.files(LIBTPU)
            self.is_asked, self.is_refused = True, not listed
            if listed:
                self.files[:] = [*self._pinned, *listed]
            else:
                for path, version in local_wheels(LIBTPU, self._store):
                    check_wheel(path, str(path), LIBTPU, version)
                    url = path.absolute().as_uri()
                    self.files.append(_file(path.name, str(version), url, *self._store.add(path)))
        if self.is_refused and wanted:
            # A framework that is newer than our table names a libtpu that the table lacks.
            for version in _named(wanted):
                if version > max(self._known) and all(x.version != str(version) for x in self.files):
                    self.files.append(_placeholder(version, Release()))


def is_placeholder(file: DistributionPackage) -> bool:
    return not file.url


def _file(filename: str, version: str, url: str, sha256: str, size: int | None) -> DistributionPackage:
    release, uploaded = releases.find(LIBTPU, Version(version)), None
    if release and release.date:
        uploaded = datetime.datetime.combine(release.date, datetime.time(), datetime.timezone.utc)
    return DistributionPackage(
        filename=filename,
        url=url,
        project=LIBTPU,
        version=version,
        package_type="wheel",
        digests={"sha256": sha256} if sha256 else {},
        requires_python=None,
        has_sig=None,
        size=size,
        upload_time=uploaded,
    )


def _placeholder(version: Version, release: Release) -> DistributionPackage:
    pythons = ".".join(f"py{minor.replace('.', '')}" for minor in release.wheels) or "py3"
    file = _file(f"{LIBTPU}-{version}-{pythons}-none-any.whl", str(version), "", "", None)
    # A tag like py312 also suits every later Python, which the real wheel's tag doesn't.
    if release.wheels:
        file.requires_python = f"<={release.wheels[-1]}.99"
    return file


def _named(wanted: SpecifierSet) -> Iterator[Version]:
    for part in wanted:
        if part.operator in ("==", ">=", "~="):
            with suppress(InvalidVersion):
                yield Version(part.version.removesuffix(".*"))


def local_wheels(name: str, store: Store) -> Iterator[tuple[Path, Version]]:
    """Lists the wheels of one runtime in the folders of `--find-links`."""
    for folder in store.find_links:
        for path in sorted(folder.glob("*.whl")):
            with suppress(InvalidWheelFilename):
                own_name, version, _, _ = parse_wheel_filename(path.name)
                if own_name == name:
                    yield path, version


def check_wheel(path: Path, source: str, name: str, version: Version) -> None:
    """Checks by its metadata that the wheel is this release, since there is no hash to compare."""
    try:
        with zipfile.ZipFile(path) as archive:
            fields, _ = parse_email(wheel_metadata(archive))
            own_name, own_version = fields.get("name", ""), Version(fields.get("version", ""))
            if (canonicalize_name(own_name), own_version.public) != (name, version.public):
                raise zipfile.BadZipFile(f"it holds {own_name} {own_version}")
            if LIBRARY not in archive.namelist():
                raise zipfile.BadZipFile(f"it has no {LIBRARY}")
    except (zipfile.BadZipFile, ValueError) as error:
        raise InputError(f"{source} is not {name} {version}: {error}.", "Get that wheel again.") from None
