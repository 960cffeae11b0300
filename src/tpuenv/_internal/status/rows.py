"""Where each target stands, by the certificates at hand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tpuenv._internal.certify import records
from tpuenv._internal.lock import freshness
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.utils import ui
from tpuenv.errors import InputError

UNCERTIFIED = "uncertified"


@dataclass(frozen=True)
class Row:
    target: Target
    certificate: Certificate | None = None
    stale: str = ""
    """This says why the certificate no longer applies to the target, if it doesn't."""
    others: Sequence[Certificate] = ()
    """These are the same image's certificates for other accelerators."""

    @property
    def state(self) -> str:
        if self.certificate is None:
            return UNCERTIFIED
        return "stale" if self.stale else self.certificate.level

    @property
    def image(self) -> str:
        """Names the image that reached the level, which may be the variant without libtpu."""
        return self.certificate.name if self.certificate else self.target.name


def collect(project: Project, certificates: Iterable[Certificate]) -> list[Row]:
    found, rows = records.current(x for x in certificates if x.is_of_image), []
    for name in project.files():
        try:
            rows.append(_row(project, project.target(name), [x for x in found if x.predicate.target == name]))
        except InputError as error:
            ui.warn(error.message)
    return rows


def _row(project: Project, target: Target, certificates: Sequence[Certificate]) -> Row:
    if not certificates:
        return Row(target)
    lock = project.find_lock(target)
    digest = freshness.digest_in_use(project, target, lock) if lock else ""

    def is_current(found: Certificate) -> bool:
        return found.predicate.lock == digest

    latest = max(certificates, key=lambda x: (is_current(x), not x.predicate.no_tpu, x.predicate.issued))
    of_image = [found for found in certificates if found.digest == latest.digest]
    main = records.principal(of_image, target.accelerator)
    stale = "; ".join(freshness.problems(project, target)) if is_current(main) else "its lock has changed"
    return Row(target, main, stale, [found for found in of_image if found is not main])
