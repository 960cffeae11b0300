"""The image that a job runs in, and what is known of it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tpuenv._internal.engines.mounts import WORK
from tpuenv._internal.run.notices import Notices
from tpuenv._internal.utils import ui
from tpuenv.errors import FaultError

if TYPE_CHECKING:
    from tpuenv._internal.engines.bubblewrap import Unpacked
    from tpuenv._internal.engines.driver import Driver
    from tpuenv._internal.model.certificate import Certificate, Level
    from tpuenv._internal.publish.verify import Published


@dataclass(frozen=True)
class Chosen:
    name: str
    image: str
    """The engine is given this name."""
    accelerator: str
    no_tpu: bool
    digest: str | None = None
    fallback: str = ""
    lock: str = ""
    """This is the digest of the image's lock."""
    is_live: bool = False
    """The image takes the project's own packages from their folder, so no certificate can be about it."""
    folder: str = WORK
    """The job starts in this folder, where it sees the project."""

    @property
    def environment(self) -> str:
        return f"{self.name}-{hashlib.sha256(self.lock.encode()).hexdigest()[:12]}"

    def admit(
        self, accelerator: str, required: "Level | None", notices: Notices, published: "Published | None"
    ) -> None:
        """Refuses an image that failed or is below `required`, and warns of what isn't certified."""
        certificates = published.certificates if published else self._certificates()
        if not certificates:
            advice = f"Run `tpuenv certify {self.name}`."
            if required:
                raise FaultError(f"{self.name} has no certificate.", advice)
            # An image with no digest wasn't built, so we can't tell whether it has a certificate.
            if self.digest and not self.is_live:
                notices.warn(f"{self.name} has no certificate. {advice}", about=self.digest)
            if self.accelerator != accelerator:
                ui.warn(f"{self.name} is made for {self.accelerator}, and this is a {accelerator}")
            return
        from tpuenv._internal.certify import records
        from tpuenv._internal.model.certificate import shortfall

        # Without a certificate for this accelerator, the image's own counts.
        exact = [found for found in certificates if found.predicate.accelerator == accelerator]
        found = records.principal(exact or certificates, self.accelerator)
        if error := shortfall(found, required or "simulated"):
            raise error
        certified_for = found.predicate.accelerator
        assurance = published.assurance(found) if published else "It was certified on this machine."
        notices.say(f"{self.name} on {certified_for}: {found.level}. {assurance}")
        if certified_for != accelerator:
            ui.warn(f"{self.name} is certified for {certified_for}, and this is a {accelerator}")

    def _certificates(self) -> "Sequence[Certificate]":
        if self.is_live or not self.digest:
            return ()
        from tpuenv._internal.certify import records

        return records.Records().all(self.digest)


@dataclass(frozen=True)
class Ready:
    """All that a job needs to start."""

    chosen: Chosen
    engine: "Driver | Unpacked | None"
    """It is None for a job on a slice or on GKE."""
    published: "Published | None" = None
