"""`verify`."""

from dataclasses import dataclass
from typing import TextIO

from tpuenv._internal.model import accelerators
from tpuenv._internal.model.certificate import Level, shortfall
from tpuenv._internal.publish import signing
from tpuenv._internal.publish.verify import Signature, published
from tpuenv.api._call import AnyPath, calling, check_level
from tpuenv.api._certified import Certified


@dataclass(frozen=True, kw_only=True)
class VerifyResult(Certified):
    """The result of `verify`. It isn't `ok` if the level is below the required one."""

    reference: str
    """The image, by its digest."""
    signature: Signature
    assurance: str
    """What the signature, or the lack of one, means."""
    levels: dict[str, Level]
    """The level on each accelerator that the image has a certificate for."""


def verify(
    reference: str,
    *,
    require: Level = "simulated",
    accelerator: str | None = None,
    key: AnyPath | None = None,
    identity: str | None = None,
    issuer: str | None = None,
    project: AnyPath | None = None,
    log: TextIO | None = None,
) -> VerifyResult:
    """Reads and checks the certificate of a published image, without pulling the image.

    Args:
        reference: An image in a registry, by its tag or its digest.
        require: Below this level, the result isn't `ok`.
        accelerator: The default is the one that the image was made for.
        key: Count only certificates that were signed with this cosign public key.
        identity: Count only certificates that this Sigstore identity signed.
        issuer: The identity's issuer. The default is GitHub Actions.

    Raises:
        FaultError: The image doesn't exist, or has no certificate that counts.
    """
    with calling(project, None, log) as call:
        check_level(require)
        if accelerator:
            accelerator = accelerators.find(accelerator).accelerator_type
        image = published(reference, signing.to_trust(call.key(key), identity, issuer))
        found = image.certificate(accelerator)
        return VerifyResult(
            certificate=found,
            reference=str(image.reference),
            signature=image.signature(found),
            assurance=image.assurance(found),
            levels={one.predicate.accelerator: one.level for one in image.certificates},
            error=shortfall(found, require),
            warnings=call.warnings,
        )
