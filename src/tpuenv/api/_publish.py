"""`publish`."""

from dataclasses import dataclass
from typing import TextIO

from tpuenv._internal.build.stage import build, variant
from tpuenv._internal.model import certificate
from tpuenv._internal.model.certificate import Level
from tpuenv._internal.publish import signing, stage
from tpuenv._internal.registry.client import Repository
from tpuenv._internal.registry.push import Push
from tpuenv.api._call import AnyPath, Paths, Result, calling, check_level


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


def publish(
    target: str,
    repository: str,
    *,
    require: Level = "simulated",
    certificates: Paths = (),
    key: AnyPath | None = None,
    keyless: bool = False,
    no_tpu: bool = False,
    offline: bool = False,
    find_links: Paths = (),
    project: AnyPath | None = None,
    cache: AnyPath | None = None,
    log: TextIO | None = None,
) -> PublishResult:
    """Pushes a certified image, with its certificates and its SBOM.

    Args:
        target: The target's name, which becomes the tag.
        repository: Where to push it, with no tag.
        require: Refuse an image below this level.
        certificates: Files with certificates from other machines.
        key: Sign with this cosign key.
        keyless: Sign with this CI job's Sigstore identity.
        no_tpu: Publish the variant without libtpu.
        offline: Build from the cache alone.
        find_links: Folders in which to look for files first.

    Raises:
        FaultError: The lock is stale, or the image lacks a certificate of that level. Nothing was pushed.
    """
    with calling(project, cache, log) as call:
        check_level(require)
        store = call.store(offline, find_links)
        lock, no_tpu = call.lock(target, no_tpu, store)
        place = stage.destination(repository)
        signer = signing.to_sign_with(call.key(key), keyless)
        given = {path: certificate.read(path) for path in call.paths(certificates)}
        push = Push(Repository(place, store.http, push=True))
        with store.cache.in_use():
            variant(lock, store, no_tpu, needs_tpu="only a whole image is published under the plain name")
            image = build(lock, store, no_tpu=no_tpu)
            evidence = stage.certificates_of(image, given)
            main = stage.admit(image, evidence, require)
            stage.publish(image, evidence, push, signer)
        return PublishResult(
            reference=str(place.tagged(image.name)),
            dated_reference=str(place.tagged(stage.dated_tag(image))),
            digest=image.digest,
            level=main.level,
            signed=signer is not None,
            uploaded_bytes=push.uploaded_bytes,
            warnings=call.warnings,
        )
