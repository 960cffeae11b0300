"""An image's bill of materials, in CycloneDX 1.6. It follows from the image, so it is reproducible too."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from debian.debian_support import Version
from packaging.utils import canonicalize_name, canonicalize_version

from tpuenv._internal.debian.index import RELEASE
from tpuenv._internal.layers import plan
from tpuenv._internal.model.manifest import Conda, Deb, Pin, Wheel
from tpuenv._internal.oci.image import Image
from tpuenv._internal.publish import contents
from tpuenv._internal.publish.contents import Contents, Inner
from tpuenv._internal.utils import checksums, files

MEDIA_TYPE = "application/vnd.cyclonedx+json"
_DEBIAN_VERSION = {"bookworm": "12"}[RELEASE]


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
    found = contents.read(image)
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
