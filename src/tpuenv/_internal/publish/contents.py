"""What an image's layers hold and its lock doesn't say: source packages, and packages inside packages."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast
from urllib.parse import quote

import msgspec
from debian.deb822 import Packages
from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from tpuenv._internal.oci.image import Image, Layer
from tpuenv._internal.utils import files, parallel, ui

MAX_RECORD = 32 << 20
"""A larger file is not read."""
_STATUS = "var/lib/dpkg/status"
_METADATA = re.compile(r"(\.dist-info/METADATA|\.egg-info(/PKG-INFO)?|EGG-INFO/PKG-INFO)\Z")
_SBOM = re.compile(r"\.cdx(\.json)?\Z")
_OF_SYSTEMS = ("pkg:deb/", "pkg:rpm/", "pkg:apk/")
"""A scanner would take these for packages of the image's own system, and trivy refuses a mixture."""
_DEBIAN_LAYERS = ("os", "system")


@dataclass(frozen=True, order=True)
class Inner:
    """A package that a file of the image describes."""

    purl: str
    name: str
    version: str
    path: str


@dataclass
class Contents:
    sources: dict[str, tuple[str, str]] = field(default_factory=dict)
    """This has the name and the version of each Debian package's source package."""
    packages: list[Inner] = field(default_factory=list)


class _Component(msgspec.Struct):
    name: str = ""
    version: str = ""
    purl: str = ""


class _Sbom(msgspec.Struct):
    components: list[_Component] = []


def read(image: Image) -> Contents:
    layers = [layer for layer in image.layers if layer.name not in _DEBIAN_LAYERS]
    # This file's own text is in the key, so that no stored answer outlives a change to it.
    code = files.file_hash(Path(__file__))
    with ui.progress("Listing the image's packages", sum(layer.size for layer in layers)) as advance:

        def remembered(layer: Layer) -> Contents:
            key = files.digest(files.canonical([code, layer.digest]))
            if (found := image.cache.read_record("layers", key, Contents)) is None:
                found = _search(image, layer)
                image.cache.write_record("layers", key, found)
            advance(layer.size)
            return found

        whole = Contents()
        for part in parallel.each(remembered, layers, parallel.cores()):
            whole.sources |= part.sources
            whole.packages += part.packages
    whole.packages.sort()
    return whole


def _search(image: Image, layer: Layer) -> Contents:
    found = Contents()
    for path, data in _records(image, layer):
        if path == _STATUS:
            found.sources = _sources(data)
        elif _SBOM.search(path):
            found.packages += _in_sbom(data, f"/{path}")
        else:
            found.packages += _in_metadata(data, f"/{path}")
    return found


def _records(image: Image, layer: Layer) -> Iterator[tuple[str, bytes]]:
    with image.members(layer) as archive:
        for member in archive:
            parallel.checkpoint()
            is_record = member.name == _STATUS or _METADATA.search(member.name) or _SBOM.search(member.name)
            if is_record and member.isfile() and member.size <= MAX_RECORD:
                yield member.name, cast(IO[bytes], archive.extractfile(member)).read()


def _sources(status: bytes) -> dict[str, tuple[str, str]]:
    found = {}
    for row in Packages.iter_paragraphs(status.decode(errors="replace"), use_apt_pkg=False):
        # A user's own file can lie at this path, and hold anything.
        with suppress(KeyError, ValueError):
            if row.source and row.source_version:
                found[row["Package"]] = row.source, str(row.source_version)
    return found


def _in_metadata(data: bytes, path: str) -> list[Inner]:
    fields, _ = parse_email(data)
    if not (fields.get("name") and fields.get("version")):
        return []
    name, version = canonicalize_name(fields["name"]), fields["version"]
    return [Inner(f"pkg:pypi/{quote(name, safe='')}@{quote(version, safe='')}", name, version, path)]


def _in_sbom(data: bytes, path: str) -> list[Inner]:
    """Reads a package's own SBOM. pip, for one, lists its vendored packages in such a file."""
    # These describe how a wheel was built, and trivy skips them too.
    if ".dist-info/sboms/" in path:
        return []
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        listed = msgspec.json.decode(data, type=_Sbom).components
        return [
            Inner(one.purl, one.name, one.version, path)
            for one in listed
            if one.name and one.purl.startswith("pkg:") and not one.purl.startswith(_OF_SYSTEMS)
        ]
    return []
