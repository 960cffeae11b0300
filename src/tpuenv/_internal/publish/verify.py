"""What a registry can prove about an image."""

from dataclasses import dataclass
from typing import Literal

import msgspec

from tpuenv._internal.certify import records
from tpuenv._internal.model import certificate
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci import reference as references
from tpuenv._internal.oci.reference import Reference
from tpuenv._internal.publish import signing
from tpuenv._internal.publish.signing import Signer
from tpuenv._internal.registry import attachments
from tpuenv._internal.registry.attachments import Attachment
from tpuenv._internal.registry.client import Repository
from tpuenv._internal.utils import files, ui
from tpuenv.errors import FaultError, InputError

CERTIFICATE_TYPE = "application/vnd.tpuenv.certificate.v1+json"
Signature = Literal["unsigned", "unchecked", "verified"]


@dataclass(frozen=True)
class Published:
    reference: Reference
    """The reference names the image by its digest."""
    manifest: bytes
    accelerator: str
    """The image was made for this accelerator."""
    certificates: list[Certificate]
    """These are the current certificates, one for each accelerator."""
    signed: list[Certificate]
    signer: Signer | None

    def certificate(self, accelerator: str | None = None) -> Certificate:
        found = records.principal(self.certificates, accelerator or self.accelerator)
        if accelerator and found.predicate.accelerator != accelerator:
            others = ", ".join(one.predicate.accelerator for one in self.certificates)
            raise FaultError(
                f"{self.reference} has no certificate for {accelerator}, only for {others}.",
                f"Run `tpuenv certify {self.reference} --accelerator {accelerator} --attach`.",
            )
        return found

    def signature(self, of: Certificate) -> Signature:
        if self.signer:
            return "verified"
        return "unchecked" if of in self.signed else "unsigned"

    def assurance(self, of: Certificate) -> str:
        return {
            "verified": f"The certificate is signed by {self.signer}.",
            "unchecked": "The certificate has a signature, which was not checked: give --key or --identity.",
            "unsigned": "The certificate is unsigned: anyone who may push there could have written it.",
        }[self.signature(of)]


def published(text: str, signer: Signer | None) -> Published:
    """Reads the certificates of the image that a user named. With a signer, only those it signed count."""
    wanted = references.parse(text)
    repository = Repository(wanted, Store().http)
    if (manifest := repository.manifest(wanted.version)) is None:
        hint = "Check its name." if wanted.tag or wanted.digest else "Add the target's name as its tag."
        raise FaultError(f"{wanted} is not in the registry.", hint)
    digest = files.digest(manifest)
    valid: list[Certificate] = []
    signed: list[Certificate] = []
    refusals: list[str] = []
    for attachment in attachments.find(repository, digest, CERTIFICATE_TYPE):
        try:
            found = _checked(attachment, digest, signer)
        except (FaultError, InputError) as error:
            refusals.append(error.message)
            continue
        valid.append(found)
        if attachment.signature:
            signed.append(found)
    if not valid:
        message = f"{wanted} has no certificate."
        if refusals:
            message = f"{wanted} has no valid certificate:{ui.indented(dict.fromkeys(refusals))}"
        raise FaultError(
            message,
            "Don't rely on this image. `tpuenv publish` attaches its certificate, and signs it with --key.",
        )
    for reason in dict.fromkeys(refusals):
        ui.warn(f"one certificate is not counted. {reason}")
    accelerator = _accelerator(repository, manifest)
    return Published(wanted.pinned(digest), manifest, accelerator, records.current(valid), signed, signer)


def _checked(attachment: Attachment, digest: str, signer: Signer | None) -> Certificate:
    if attachment.signature and not signing.covers(attachment.content, attachment.signature):
        raise FaultError("Its signature is bad: it was made for other bytes.")
    if signer and not attachment.signature:
        raise FaultError(f"It is unsigned, and a signature by {signer} is required.")
    if signer and (reason := signer.why_invalid(attachment.content, attachment.signature)):
        raise FaultError(f"Its signature is bad, or not by {signer}: {reason}")
    found = certificate.decode(attachment.content, "It")
    if found.digest != digest:
        raise FaultError(f"It is for another digest, {found.digest}.")
    return found


def _accelerator(repository: Repository, manifest: bytes) -> str:
    """Reads from the image's labels which accelerator it was made for. It is empty if they don't say."""
    config = attachments.listing(manifest, repository).config
    if config is None:
        return ""
    try:
        labels = msgspec.json.decode(repository.blob(config.digest) or b"")["config"]["Labels"]
        return msgspec.convert(labels["tpuenv.accelerator"], str)
    except (msgspec.DecodeError, RecursionError, LookupError, TypeError):
        return ""
