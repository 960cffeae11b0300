"""`publish`."""

from dataclasses import dataclass

from tpuenv._internal.build.stage import build, variant
from tpuenv._internal.model import certificate
from tpuenv._internal.model.certificate import Level
from tpuenv._internal.options.images import PublishOptions
from tpuenv._internal.publish import signing, stage
from tpuenv._internal.registry.client import Repository
from tpuenv._internal.registry.push import Push
from tpuenv.api._call import Call, Result, takes


@dataclass(frozen=True, kw_only=True)
class PublishResult(Result):
    """The result of `publish`."""

    reference: str
    """`REPOSITORY:TARGET`, which moves to each newly published image."""
    dated_reference: str
    """A tag that will always name this image."""
    digest: str
    level: Level
    signed: bool
    uploaded_bytes: int


@takes(PublishOptions)
def publish(options: PublishOptions, call: Call) -> PublishResult:
    """Pushes a certified image, with its certificates and its SBOM.

    Raises:
        FaultError: The lock is stale, or the image lacks a certificate of that level. Nothing was pushed.
    """
    store = call.store(options.offline, options.find_links)
    lock, no_tpu = call.lock(options.target, options.no_tpu, store)
    place = stage.destination(options.repository)
    signer = signing.to_sign_with(call.key(options.key), options.keyless)
    given = {path: certificate.read(path) for path in call.paths(options.certificates)}
    push = Push(Repository(place, store.http, push=True))
    with store.cache.in_use():
        variant(lock, store, no_tpu, needs_tpu="only a whole image is published under the plain name")
        image = build(lock, store, no_tpu=no_tpu)
        evidence = stage.certificates_of(image, given)
        main = stage.admit(image, evidence, options.require)
        stage.publish(image, evidence, push, signer)
    return PublishResult(
        reference=str(place.tagged(image.name)),
        dated_reference=str(place.tagged(stage.dated_tag(image))),
        digest=image.digest,
        level=main.level,
        signed=signer is not None,
        uploaded_bytes=push.uploaded_bytes,
    )
