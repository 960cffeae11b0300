"""`status`."""

from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.certify.records import Records
from tpuenv._internal.model import certificate
from tpuenv._internal.model.certificate import Level
from tpuenv._internal.oci import reference
from tpuenv._internal.options.diagnostics import StatusOptions
from tpuenv._internal.status import site
from tpuenv._internal.status.standing import Changed, LockState, Row
from tpuenv.api._call import Call, Result, takes
from tpuenv.errors import InputError


@dataclass(frozen=True, kw_only=True)
class TargetStatus:
    """Where one target stands."""

    name: str
    state: str
    """Its level, or `stale` or `uncertified`."""
    passes: bool
    """Whether it has a certificate that is current and didn't fail."""
    message: str
    """The text on its badge."""
    image: str
    """The image that the state is about, and the badge's label. It may end in `-no-tpu`."""
    level: Level | None
    digest: str | None
    stale: str
    """Why the certificate is out of date, if it is."""
    lock: LockState
    changed: Changed | None
    """What to catch up with: `requirements` since the lock, or the `lock` or `code` since the certificate."""
    why: str
    """The same in words."""


@dataclass(frozen=True, kw_only=True)
class StatusResult(Result):
    """The result of `status`."""

    targets: list[TargetStatus]
    output: Path | None


@takes(StatusOptions)
def status(options: StatusOptions, call: Call) -> StatusResult:
    """Says where each target stands, by the certificates at hand."""
    published_at = reference.parse(options.repository) if options.repository else None
    given = call.paths(options.certificates)
    paths: list[Path] = []
    for path in given:
        if not path.exists():
            hint = "`status` takes certificates, or folders of them. With no path, it shows every target."
            raise InputError(f"There is no file or folder {path}.", hint)
        paths += path.rglob("*.json") if path.is_dir() else [path]
    found = site.collect(call.project, map(certificate.read, paths) if given else Records().stored())
    folder = None if options.output is None else call.path(options.output)
    if folder:
        site.write(found, folder, published_at, options.overwrite)
    return StatusResult(targets=[_summary(row) for row in found], output=folder)


def _summary(row: Row) -> TargetStatus:
    return TargetStatus(
        name=row.target.name,
        state=row.state,
        passes=row.state in ("simulated", "compiled", "hardware"),
        message=row.state,
        image=row.image,
        level=row.certificate.level if row.certificate else None,
        digest=row.certificate.digest if row.certificate else None,
        stale=row.stale,
        lock=row.lock,
        changed=row.changed,
        why=row.why,
    )
