"""The image that a job runs in, and what is known of it."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tpuenv._internal.build.stage import build, variant
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.certify import records
from tpuenv._internal.engines.driver import Driver
from tpuenv._internal.layers import variants
from tpuenv._internal.model.certificate import Certificate, Level, shortfall
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import Image
from tpuenv._internal.oci.reference import Reference
from tpuenv._internal.publish.verify import Published
from tpuenv._internal.utils import ui
from tpuenv.errors import FaultError


@dataclass(frozen=True)
class Chosen:
    name: str
    image: str
    """The engine is given this name."""
    accelerator: str
    no_tpu: bool
    digest: str | None = None
    certificates: Sequence[Certificate] = ()
    reference: Reference | None = None
    assurance: Callable[[Certificate], str] = lambda _: "It was certified on this machine."
    built: Image | None = None
    fallback: str = ""
    lock: str = ""
    """This is the digest of the image's lock."""

    @property
    def environment(self) -> str:
        return f"{self.name}-{hashlib.sha256(self.lock.encode()).hexdigest()[:12]}"

    def admit(self, accelerator: str, required: Level | None) -> None:
        """Refuses an image that failed or is below `required`, and warns of what isn't certified."""
        if not self.certificates:
            advice = f"Run `tpuenv certify {self.name}`."
            if required:
                raise FaultError(f"{self.name} has no certificate.", advice)
            # An image with no digest wasn't built, so we can't tell whether it has a certificate.
            if self.digest:
                ui.warn(f"{self.name} has no certificate. {advice}")
            if self.accelerator != accelerator:
                ui.warn(f"{self.name} is made for {self.accelerator}, and this is a {accelerator}")
            return
        # Without a certificate for this accelerator, the image's own counts.
        exact = [found for found in self.certificates if found.predicate.accelerator == accelerator]
        found = records.principal(exact or self.certificates, self.accelerator)
        if error := shortfall(found, required or "simulated"):
            raise error
        certified_for = found.predicate.accelerator
        ui.say(f"{self.name} on {certified_for}: {found.level}. {self.assurance(found)}")
        if certified_for != accelerator:
            ui.warn(f"{self.name} is certified for {certified_for}, and this is a {accelerator}")


def published(image: Published) -> Chosen:
    main = image.certificate()
    return Chosen(
        name=main.name,
        image=str(image.reference),
        accelerator=main.predicate.accelerator,
        no_tpu=main.predicate.no_tpu,
        digest=image.reference.digest,
        certificates=image.certificates,
        reference=image.reference,
        assurance=image.assurance,
        lock=main.predicate.lock,
    )


def unbuilt(lock: Manifest, no_tpu: bool) -> Chosen:
    """Names a target's image without building it, which is enough for a dry run."""
    image = Image(lock, (), Cache(), no_tpu or bool(lock.unpinned))
    ui.say(f"The line needs {image.tag} in Docker: `tpuenv build {image.name}` puts it there.")
    return Chosen(image.name, image.tag, lock.accelerator, image.no_tpu, lock=lock.digest)


def built(
    lock: Manifest, no_tpu: bool, store: Store, driver: Driver | None, required: Level | None
) -> Chosen:
    """Builds a target's image. With a driver, it is also loaded into that engine."""
    with store.cache.in_use():
        taken = variant(lock, store, no_tpu, needs_tpu=variants.required_by(required))
        image = build(lock, store, no_tpu=taken.no_tpu)
        if driver:
            driver.load(image)
    return Chosen(
        name=image.name,
        image=image.tag,
        accelerator=lock.accelerator,
        no_tpu=image.no_tpu,
        digest=image.digest,
        certificates=records.Records().all(image.digest),
        built=image,
        fallback=taken.fallback,
        lock=lock.digest,
    )
