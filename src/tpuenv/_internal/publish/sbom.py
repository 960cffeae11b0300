"""An image's bill of materials, in CycloneDX 1.6. It follows from the image, so it is reproducible too.

The layers are read for what the lock doesn't say: source packages, and packages inside packages.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast
from urllib.parse import quote, urlencode

import msgspec
from debian.deb822 import Packages
from debian.debian_support import Version
from packaging.metadata import parse_email
from packaging.utils import canonicalize_name, canonicalize_version

from tpuenv._internal.debian.index import RELEASE
from tpuenv._internal.layers import plan
from tpuenv._internal.model.manifest import Conda, Deb, Pin, Wheel
from tpuenv._internal.oci.image import Image, Layer
from tpuenv._internal.utils import checksums, files, parallel, ui

MEDIA_TYPE = "application/vnd.cyclonedx+json"
_DEBIAN_VERSION = {"bookworm": "12"}[RELEASE]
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


def contents(image: Image) -> Contents:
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


def _source(pin: Deb, found: Contents) -> tuple[str, str]:
    """Gives the source package, by which Debian keys its advisories."""
    # Without dpkg's status, the URL tells: the pool has a folder for each source, and a rebuild adds `+bN`.
    by_address = pin.url.split("/")[-2], re.sub(r"\+b\d+\Z", "", pin.version)
    return found.sources.get(pin.name, by_address)


def _purl(pin: Pin, found: Contents) -> str:
    if isinstance(pin, Deb):
        architecture = pin.filename.removesuffix(".deb").rpartition("_")[2]
        kind, qualifiers = "deb/debian", {"arch": architecture, "distro": f"debian-{_DEBIAN_VERSION}"}
        # syft and grype read the source package from here.
        name, version = _source(pin, found)
        if version != pin.version:
            qualifiers["upstream"] = f"{name}@{version}"
        elif name != pin.name:
            qualifiers["upstream"] = name
    elif isinstance(pin, Conda):
        subdir = pin.url.split("/")[-2]
        kind, qualifiers = "conda", {"build": pin.build, "channel": "conda-forge", "subdir": subdir}
    else:
        kind, qualifiers = "pypi", {"file_name": pin.filename}
    return f"pkg:{kind}/{quote(pin.name)}@{quote(pin.version, safe=':')}?{urlencode(qualifiers)}"


def _origin(pin: Pin) -> str:
    if not (isinstance(pin, Wheel) and pin.source):
        return pin.url
    if pin.source.archive:
        return pin.source.archive.url
    return f"git+{pin.source.repository}@{pin.source.commit}"


def _properties(pin: Pin, found: Contents) -> list[dict[str, str]]:
    facts: dict[str, str | None] = {"tpuenv:layer": pin.layer, "tpuenv:destination": pin.destination}
    if isinstance(pin, Wheel):
        facts |= {"tpuenv:only-file": pin.member, "tpuenv:patch": pin.patch}
    if isinstance(pin, Deb):
        name, text = _source(pin, found)
        version = Version(text)
        facts |= {
            "aquasecurity:trivy:SrcName": name,
            "aquasecurity:trivy:SrcEpoch": version.epoch,
            "aquasecurity:trivy:SrcVersion": version.upstream_version,
            "aquasecurity:trivy:SrcRelease": version.debian_revision,
        }
    return [{"name": name, "value": value} for name, value in facts.items() if value]


def _component(pin: Pin, found: Contents) -> dict[str, Any]:
    return {
        "type": "library",
        "bom-ref": f"{pin.sha256}:{pin.destination}",
        "name": pin.name,
        "version": pin.version,
        "purl": _purl(pin, found),
        "hashes": [{"alg": "SHA-256", "content": pin.sha256}],
        "externalReferences": [{"type": "distribution", "url": _origin(pin)}],
        "properties": _properties(pin, found),
    }


def _inner_components(packages: Sequence[Inner], wheels: Sequence[Wheel]) -> Iterator[dict[str, Any]]:
    """Gives each package that isn't pinned itself once, with the files that mention it."""
    pinned = {(pin.name, canonicalize_version(pin.version)) for pin in wheels}
    groups: dict[str, list[Inner]] = {}
    for one in packages:
        key = canonicalize_name(one.name), canonicalize_version(one.version)
        if not (one.purl.startswith("pkg:pypi/") and key in pinned):
            groups.setdefault(one.purl, []).append(one)
    for purl, group in groups.items():
        yield {
            "type": "library",
            "bom-ref": purl,
            "name": group[0].name,
            "version": group[0].version,
            "purl": purl,
            "properties": [{"name": "tpuenv:found-in", "value": one.path} for one in group],
        }


def document(image: Image) -> bytes:
    lock, _ = plan.variant(image.lock, image.no_tpu)
    subject = {"type": "container", "bom-ref": image.digest, "name": image.name, "version": image.digest}
    # Scanners match Debian's advisories only when they are told the release.
    system = {"type": "operating-system", "name": "debian", "version": _DEBIAN_VERSION}
    found = contents(image)
    pinned = [_component(pin, found) for pin in (*lock.debs, *lock.conda, *lock.wheels)]
    # By the checksum, `export` can tell that a file of an earlier run was edited.
    properties = [{"name": "tpuenv:checksum", "value": checksums.BLANK}]
    content = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"timestamp": f"{lock.as_of}T00:00:00Z", "component": subject, "properties": properties},
        "components": [system, *pinned, *_inner_components(found.packages, lock.wheels)],
    }
    return checksums.filled(files.pretty(content))
