"""Pushing an image, with its evidence or under a tag of the user's own.

The order matters: no published tag names an image before its evidence is there.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tpuenv._internal.certify import records
from tpuenv._internal.model.certificate import Certificate, Level, shortfall
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci import reference
from tpuenv._internal.oci.image import NO_TPU, Image
from tpuenv._internal.oci.reference import Reference
from tpuenv._internal.publish import sbom
from tpuenv._internal.publish.signing import Signer
from tpuenv._internal.publish.verify import CERTIFICATE_TYPE, Published
from tpuenv._internal.registry import attachments
from tpuenv._internal.registry.attachments import Attachment
from tpuenv._internal.registry.client import Repository
from tpuenv._internal.registry.push import Push
from tpuenv._internal.utils import files, places
from tpuenv.errors import FaultError, InputError

_DATED = r"-\d{8}-(?P<start>[0-9a-f]{12})"
_OF_ATTACHMENTS = r"sha256-[0-9a-f]{64}(\..*)?"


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


def check_own_tag(wanted: Reference, target: str) -> None:
    """Refuses the tags that `publish` writes, whether or not they exist yet."""
    published = rf"{re.escape(target)}({NO_TPU})?({_DATED})?"
    if wanted.digest or not wanted.tag or re.fullmatch(f"{published}|{_OF_ATTACHMENTS}", wanted.tag):
        raise InputError(
            f"--push needs a tag of your own: `{wanted.tag or target}` is kept for certified images.",
            f"Try {wanted.tagged(f'{target}-dev')}.",
        )


def push_uncertified(image: Image, pushing: Push, tag: str) -> None:
    """Pushes an image under a tag of the user's own, without ever untagging a published image."""
    repository = pushing.repository
    _check_free(repository, tag, image)
    pushing.image(image, [image.digest])
    # The upload may have taken minutes, in which someone can have published.
    _check_free(repository, tag, image)
    pushing.tag(image, [tag])
    # Without the note, a later push is at worst refused.
    with suppress(OSError):
        files.write(_note(repository, tag), dated_tag(image).encode())


def _check_free(repository: Repository, tag: str, image: Image) -> None:
    held = repository.digest_of(tag)
    if held is None or held == image.digest or _keeps_its_dated_tag(repository, tag, held):
        return
    dated = re.search(f"{_DATED}$", tag)
    is_dated = dated and held.startswith(f"sha256:{dated['start']}")
    if is_dated or attachments.find(repository, held, CERTIFICATE_TYPE):
        raise InputError(
            f"{repository.reference.tagged(tag)} names a certified image, which --push never replaces.",
            "Push under another tag.",
        )


def _keeps_its_dated_tag(repository: Repository, tag: str, held: str) -> bool:
    """Says whether we pushed the image under `tag` and it was then published, so that `tag` may move."""
    try:
        dated = _note(repository, tag).read_text()
    except (OSError, ValueError):
        return False
    is_other_tag = dated != tag and re.fullmatch(rf"[\w.-]+{_DATED}", dated)
    return bool(is_other_tag) and repository.digest_of(dated) == held


def _note(repository: Repository, tag: str) -> Path:
    """Gives the file with the dated tag of the image that this machine last pushed under `tag`."""
    key = files.digest(str(repository.reference.tagged(tag)).encode()).removeprefix("sha256:")
    return places.home() / "pushed" / key
