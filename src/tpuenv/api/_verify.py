"""`verify`."""

from dataclasses import dataclass

from tpuenv._internal.model import accelerators
from tpuenv._internal.model.certificate import Level, shortfall
from tpuenv._internal.options.images import VerifyOptions
from tpuenv._internal.publish import signing
from tpuenv._internal.publish.verify import Signature, published
from tpuenv.api._call import Call, takes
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


@takes(VerifyOptions)
def verify(options: VerifyOptions, call: Call) -> VerifyResult:
    """Reads and checks the certificate of a published image, without pulling the image.

    Raises:
        FaultError: The image doesn't exist, or has no certificate that counts.
    """
    accelerator = accelerators.find(options.accelerator).accelerator_type if options.accelerator else None
    image = published(
        options.reference, signing.to_trust(call.key(options.key), options.identity, options.issuer)
    )
    found = image.certificate(accelerator)
    return VerifyResult(
        certificate=found,
        reference=str(image.reference),
        signature=image.signature(found),
        assurance=image.assurance(found),
        levels={one.predicate.accelerator: one.level for one in image.certificates},
        error=shortfall(found, options.require),
    )
