"""Documents attached to an image's digest, as OCI 1.1 referrers or, where those are refused, as images."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from tpuenv._internal.archive.entries import file
from tpuenv._internal.oci.image import CONFIG_TYPE, INDEX_TYPE, LAYER_TYPE, MANIFEST_TYPE, descriptor
from tpuenv._internal.oci.layer import LayerWriter
from tpuenv._internal.registry.client import MAX_DOCUMENT, Repository
from tpuenv._internal.registry.push import Push
from tpuenv._internal.registry.refusals import Refusal
from tpuenv._internal.utils import files, ui
from tpuenv.errors import FaultError, OutsideError, UnreachableError

MAX_ATTACHMENTS = 1000
SIGNATURE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_SIGNATURE_SUFFIX = ".sigstore.json"
_EMPTY_TYPE, _EMPTY = "application/vnd.oci.empty.v1+json", b"{}"
_TITLE = "org.opencontainers.image.title"
_PLAIN_TYPE = "tpuenv.attachment.type"
"""This annotation takes the place of `artifactType` in the plain form."""
_ATTEMPTS = 5
_SHAPE_REFUSED = (400, 404, 405, 415, 422)


@dataclass(frozen=True)
class Attachment:
    media_type: str
    content: bytes
    signature: bytes = b""
    """This is a Sigstore bundle for `content`."""


class Descriptor(Struct, rename="camel"):
    digest: str
    media_type: str = ""
    artifact_type: str = ""
    annotations: dict[str, str] | None = None

    def __post_init__(self) -> None:
        algorithm, _, value = self.digest.partition(":")
        if not (algorithm.isalnum() and value.isalnum()):
            raise ValueError("a digest is malformed")


class Listing(Struct):
    """The fields that we read of a manifest or an index."""

    config: Descriptor | None = None
    layers: list[Descriptor] = []
    manifests: list[Descriptor] | None = None
    annotations: dict[str, str] | None = None


def listing(data: bytes, repository: Repository) -> Listing:
    try:
        return msgspec.json.decode(data, type=Listing)
    except (msgspec.DecodeError, RecursionError) as error:
        raise OutsideError(
            f"{repository.reference} sent a damaged manifest: {error}.", "Publish the image again."
        ) from None


def _fallback_tag(digest: str) -> str:
    return digest.replace(":", "-")


def attach(push: Push, subject: bytes, documents: Mapping[str, Attachment]) -> None:
    """Attaches documents, by file name, to the image whose manifest is `subject`. A repeat changes nothing.

    The fallback tag is written only once, since it may be immutable.
    """
    digest = files.digest(subject)
    indexed, unindexed = [], []
    for filename, attachment in documents.items():
        try:
            entry, is_indexed = _put_referrer(push, subject, attachment, filename)
        except Refusal as refusal:
            if refusal.status not in _SHAPE_REFUSED:
                raise
            ui.say(f"{refusal.message} So {filename} goes up as a plain image")
            entry, is_indexed = _put_plain(push, attachment, filename), False
        if is_indexed:
            indexed.append(entry)
        else:
            unindexed.append(entry)
    # GitLab says that it has taken a subject, and then lists no referrers.
    if indexed and not _lists_referrers(push.repository, digest):
        unindexed += indexed
    if unindexed:
        _list_under_tag(push.repository, _fallback_tag(digest), unindexed)


def _put_referrer(
    push: Push, subject: bytes, attachment: Attachment, filename: str
) -> tuple[dict[str, Any], bool]:
    """Gives the entry that lists the attachment, and whether the registry says that it keeps the list."""
    parts = [(attachment.media_type, attachment.content, filename)]
    if attachment.signature:
        parts.append((SIGNATURE_TYPE, attachment.signature, filename + _SIGNATURE_SUFFIX))
    for content in (_EMPTY, *(content for _, content, _ in parts)):
        push.blob(files.digest(content), content)
    layers = [descriptor(kind, data) | {"annotations": {_TITLE: name}} for kind, data, name in parts]
    typed = {"artifactType": attachment.media_type}
    fields = typed | {"subject": descriptor(MANIFEST_TYPE, subject)}
    entry, headers = _put_manifest(push, descriptor(_EMPTY_TYPE, _EMPTY), layers, fields)
    return entry | typed, "OCI-Subject" in headers


def _put_plain(push: Push, attachment: Attachment, filename: str) -> dict[str, Any]:
    """Uploads the attachment as an ordinary image, which every registry takes. Gives the entry to list."""
    config, layer = pack_plain(filename, attachment.content, attachment.signature)
    for content in (config, layer):
        push.blob(files.digest(content), content)
    typed = {"annotations": {_PLAIN_TYPE: attachment.media_type}}
    entry, _ = _put_manifest(push, descriptor(CONFIG_TYPE, config), [descriptor(LAYER_TYPE, layer)], typed)
    return entry | typed


def _put_manifest(
    push: Push, config: object, layers: Sequence[object], fields: Mapping[str, object]
) -> tuple[dict[str, Any], Mapping[str, str]]:
    """Gives the manifest's descriptor, and the headers of the registry's answer."""
    content = {"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers, **fields}
    manifest = files.canonical(content)
    headers = push.repository.put_manifest(files.digest(manifest), MANIFEST_TYPE, manifest)
    return descriptor(MANIFEST_TYPE, manifest), headers


def pack_plain(filename: str, content: bytes, signature: bytes) -> tuple[bytes, bytes]:
    """Gives the config and the one layer of an image that holds a document and its signature."""
    layer = io.BytesIO()
    writer = LayerWriter(layer)
    writer.add(file(f"/{filename}", content))
    if signature:
        writer.add(file(f"/{filename}{_SIGNATURE_SUFFIX}", signature))
    _, diff_id = writer.finish()
    rootfs = {"type": "layers", "diff_ids": [diff_id]}
    config = {"architecture": "unknown", "os": "unknown", "config": {}, "rootfs": rootfs}
    return files.canonical(config), layer.getvalue()


def unpack_plain(layer: bytes) -> tuple[bytes, bytes]:
    """Gives the document and its signature. Both are empty if the layer is damaged or too large."""
    with suppress(OSError, EOFError, ValueError, RecursionError, zlib.error, tarfile.TarError):
        content = signature = b""
        data = gzip.GzipFile(fileobj=io.BytesIO(layer)).read(MAX_DOCUMENT)
        with tarfile.TarFile(fileobj=io.BytesIO(data)) as archive:
            for member in islice(archive, 2):
                if member.isfile():
                    found = data[member.offset_data : member.offset_data + member.size]
                    if member.name.endswith(_SIGNATURE_SUFFIX):
                        signature = found
                    else:
                        content = found
        return content, signature
    return b"", b""


def _lists_referrers(repository: Repository, digest: str) -> bool:
    try:
        return any(True for _ in repository.pages(f"referrers/{digest}", patient=False))
    except UnreachableError:
        return False


def _list_under_tag(repository: Repository, tag: str, entries: Sequence[dict[str, Any]]) -> None:
    """A tag can't be changed atomically, so it is read back in case another writer came between."""
    for _ in range(_ATTEMPTS):
        data = repository.manifest(tag) or _EMPTY
        found = listing(data, repository)
        if found.config:
            raise OutsideError(
                f"{repository.reference.tagged(tag)} names an image, where attachments must be listed.",
                "Give that image another tag, and delete this one.",
            )
        known = {other.digest for other in found.manifests or ()}
        if not (new := [entry for entry in entries if entry["digest"] not in known]):
            return
        others = msgspec.json.decode(data)["manifests"] if known else []
        index = {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": [*others, *new]}
        repository.put_manifest(tag, INDEX_TYPE, files.canonical(index))
    raise OutsideError(f"{repository.reference} keeps losing the tag {tag}.", "Run the command again.")


def find(repository: Repository, digest: str, media_type: str) -> list[Attachment]:
    wanted = dict.fromkeys(
        entry.digest
        for page in _listings(repository, digest)
        for entry in listing(page, repository).manifests or ()
        if _may_be(entry, media_type)
    )
    if len(wanted) > MAX_ATTACHMENTS:
        raise FaultError(f"{digest} has over {MAX_ATTACHMENTS} attachments of one type.", "Delete old ones.")
    found = []
    for data in filter(None, map(repository.manifest, wanted)):
        manifest = listing(data, repository)
        if (manifest.annotations or {}).get(_PLAIN_TYPE) == media_type:
            layer = _layer(repository, manifest.layers, LAYER_TYPE)
            found.append(Attachment(media_type, *unpack_plain(layer)))
        elif content := _layer(repository, manifest.layers, media_type):
            found.append(Attachment(media_type, content, _layer(repository, manifest.layers, SIGNATURE_TYPE)))
    return found


def _listings(repository: Repository, digest: str) -> list[bytes]:
    """Looks under the fallback tag and in the referrers API, since a registry may have gained the API."""
    path, tagged = f"referrers/{digest}", repository.manifest(_fallback_tag(digest))
    if tagged is None:
        return list(repository.pages(path))
    try:
        return [*repository.pages(path, patient=False), tagged]
    except UnreachableError as error:
        ui.warn(f"only the attachments under the tag {_fallback_tag(digest)} are seen. {error.message}")
        return [tagged]


def _may_be(entry: Descriptor, media_type: str) -> bool:
    """Some tools list an attachment under the type of its config, or under none. Its manifest decides."""
    listed = (entry.annotations or {}).get(_PLAIN_TYPE, entry.artifact_type)
    return listed in (media_type, _EMPTY_TYPE, CONFIG_TYPE, "")


def _layer(repository: Repository, layers: Sequence[Descriptor], media_type: str) -> bytes:
    for layer in layers:
        if layer.media_type == media_type:
            return repository.blob(layer.digest) or b""
    return b""
