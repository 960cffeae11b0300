"""Where a target stands: whether its lock is current, and whether its certificate still applies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tpuenv._internal.certify import records
from tpuenv._internal.lock import freshness, requirements_from
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target

LockState = Literal["none", "stale", "current"]
Changed = Literal["requirements", "lock", "code", "unknown"]
UNCERTIFIED = "uncertified"


@dataclass(frozen=True)
class Row:
    target: Target
    certificate: Certificate | None = None
    lock: LockState = "current"
    changed: Changed | None = None
    """The first thing to catch up with. `requirements` stands for all that makes a lock stale."""
    why: str = ""
    """The same in words."""
    others: Sequence[Certificate] = ()
    """These are the same image's certificates for other accelerators."""

    @property
    def stale(self) -> str:
        """Says why the certificate no longer applies to the target, if it doesn't."""
        return self.why if self.certificate else ""

    @property
    def state(self) -> str:
        if self.certificate is None:
            return UNCERTIFIED
        return "stale" if self.stale else self.certificate.level

    @property
    def image(self) -> str:
        """Names the image that reached the level, which may be the variant without libtpu."""
        return self.certificate.name if self.certificate else self.target.name


def of_target(project: Project, target: Target, certificates: Sequence[Certificate]) -> Row:
    """`certificates` are the current ones of any target's images."""
    lock, problems = project.find_lock(target), "; ".join(freshness.problems(project, target))
    state: LockState = "none" if lock is None else "stale" if problems else "current"
    changed: Changed | None = "requirements" if problems else None
    own = [found for found in certificates if found.predicate.target == target.name]
    if not own:
        return Row(target, None, state, changed, problems)
    digest = freshness.digest_in_use(project, target, lock) if lock else ""
    pins = freshness.pins_digest(lock) if lock else None

    def rank(found: Certificate) -> tuple[object, ...]:
        facts = found.predicate
        return facts.lock == digest, facts.pins == pins, not facts.no_tpu, facts.issued

    latest = max(own, key=rank)
    of_image = [found for found in own if found.digest == latest.digest]
    main, why = records.principal(of_image, target.accelerator), problems
    if lock and not problems and main.predicate.lock != digest:
        changed, why = _since(main, lock, project, target, is_built=bool(digest))
    return Row(target, main, state, changed, why, [found for found in of_image if found is not main])


def _since(
    found: Certificate, lock: Manifest, project: Project, target: Target, is_built: bool
) -> tuple[Changed, str]:
    """Says what has changed since a certificate that isn't of the current lock with today's code."""
    # This module takes long to import, and a certificate that applies doesn't need it.
    from tpuenv._internal.context import package_wheel

    packages = [one for one in requirements_from.followed(project, target).packages if one.code]
    if found.predicate.pins == freshness.pins_digest(lock):
        if is_built or all(package_wheel.was_built(lock, one) for one in packages):
            return "code", "your code has changed since the certificate"
        return "unknown", "your package was never built on this machine, so its code can't be compared"
    if packages and not found.predicate.pins:
        return "unknown", "its lock or your code has changed since the certificate"
    return "lock", "its lock has changed since the certificate"
