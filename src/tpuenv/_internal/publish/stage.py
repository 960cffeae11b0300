"""The publish stage. The order matters: no tag names an image before its evidence is there."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tpuenv._internal.certify import records
from tpuenv._internal.model.certificate import Certificate, Level, shortfall
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci import reference
from tpuenv._internal.oci.image import Image
from tpuenv._internal.oci.reference import Reference
from tpuenv._internal.publish import sbom
from tpuenv._internal.publish.signing import Signer
from tpuenv._internal.publish.verify import CERTIFICATE_TYPE, Published
from tpuenv._internal.registry import attachments
from tpuenv._internal.registry.attachments import Attachment
from tpuenv._internal.registry.client import Repository
from tpuenv._internal.registry.push import Push
from tpuenv._internal.utils import files
from tpuenv.errors import FaultError, InputError


def destination(repository: str) -> Reference:
    place = reference.parse(repository)
    if place.tag or place.digest:
        raise InputError(
            "The tag is the target's name, so the repository takes none.", f"Use {place.tagged('')}."
        )
    return place


def certificates_of(image: Image, given: Mapping[Path, Certificate]) -> list[Certificate]:
    """Gives the image's current certificates, among those stored here and those `given` as files."""
    for path, found in given.items():
        if found.digest != image.digest:
            raise FaultError(
                f"{path} is for {found.digest}, and {image.name} is {image.digest}.",
                f"`tpuenv build {image.name} --expect {path}` shows what differs.",
            )
    return records.current([*records.Records().stored(image.digest), *given.values()])


def admit(image: Image, certificates: Sequence[Certificate], required: Level) -> Certificate:
    """Gives the certificate that allows publishing: the one for the image's accelerator, or the best."""
    again = f"Run `tpuenv certify {image.name}`, or give its certificate with --certificate."
    if not certificates:
        raise FaultError(f"{image.name} ({image.digest}) has no certificate.", again)
    main = records.principal(certificates, image.lock.accelerator)
    if error := shortfall(main, required):
        raise error
    return main


def dated_tag(image: Image) -> str:
    """Gives the tag that never moves. It has the digest's start in it, so no other image can claim it."""
    start = image.digest.removeprefix("sha256:")[:12]
    return f"{image.name}-{image.lock.as_of:%Y%m%d}-{start}"


def publish(image: Image, certificates: Sequence[Certificate], push: Push, signer: Signer | None) -> None:
    documents = {"sbom.cdx.json": _signed(sbom.MEDIA_TYPE, sbom.document(image), signer)}
    documents |= _documents(certificates, signer)
    if push.repository.digest_of(dated_tag(image)) not in (None, image.digest):
        raise FaultError(
            f"{push.repository.reference.tagged(dated_tag(image))} names another image, and must never move.",
            "Find out who pushed it, and delete that tag.",
        )
    push.image(image, [image.digest])
    attachments.attach(push, image.manifest, documents)
    push.tag(image, [dated_tag(image), image.name])


def attach_to_published(found: Certificate, image: Published, store: Store, signer: Signer | None) -> None:
    push = Push(Repository(image.reference, store.http, push=True))
    attachments.attach(push, image.manifest, _documents([found], signer))


def _documents(certificates: Sequence[Certificate], signer: Signer | None) -> dict[str, Attachment]:
    documents = {}
    for found in certificates:
        name = f"certificate-{found.predicate.accelerator}-{found.level}.json"
        documents[name] = _signed(CERTIFICATE_TYPE, files.pretty(found), signer)
    return documents


def _signed(media_type: str, content: bytes, signer: Signer | None) -> Attachment:
    return Attachment(media_type, content, signer.sign(content) if signer else b"")
