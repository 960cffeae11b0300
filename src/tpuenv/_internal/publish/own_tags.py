"""Pushes an uncertified image under a tag of the user's own, without ever untagging a published image."""

import re
from contextlib import suppress
from pathlib import Path

from tpuenv._internal.oci.image import NO_TPU, Image
from tpuenv._internal.oci.reference import Reference
from tpuenv._internal.publish.stage import dated_tag
from tpuenv._internal.publish.verify import CERTIFICATE_TYPE
from tpuenv._internal.registry import attachments
from tpuenv._internal.registry.client import Repository
from tpuenv._internal.registry.push import Push
from tpuenv._internal.utils import files, places
from tpuenv.errors import InputError

_DATED = r"-\d{8}-(?P<start>[0-9a-f]{12})"
_OF_ATTACHMENTS = r"sha256-[0-9a-f]{64}(\..*)?"


def check_name(wanted: Reference, target: str) -> None:
    """Refuses the tags that `publish` writes, whether or not they exist yet."""
    published = rf"{re.escape(target)}({NO_TPU})?({_DATED})?"
    if wanted.digest or not wanted.tag or re.fullmatch(f"{published}|{_OF_ATTACHMENTS}", wanted.tag):
        raise InputError(
            f"--push needs a tag of your own: `{wanted.tag or target}` is kept for certified images.",
            f"Try {wanted.tagged(f'{target}-dev')}.",
        )


def push(image: Image, pushing: Push, tag: str) -> None:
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
