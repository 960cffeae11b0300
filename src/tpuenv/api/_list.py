"""`list_targets`, and the names that a shell completes."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from tpuenv._internal.certify.records import Records
from tpuenv._internal.model import accelerators
from tpuenv._internal.model.certificate import Certificate, Level
from tpuenv._internal.model.project import Project
from tpuenv._internal.options.declaring import AnyPath
from tpuenv._internal.options.shared import InProject, PassingLevel
from tpuenv._internal.status import standing
from tpuenv._internal.status.standing import Changed, LockState
from tpuenv._internal.utils import ui
from tpuenv.api._call import Call, Result, calling, takes
from tpuenv.errors import InputError


@dataclass(frozen=True, kw_only=True)
class TargetInfo:
    """One target. If its files can't be read, it has only `name`, `is_own` and `problem`."""

    name: str
    is_own: bool
    """Whether it is in the project's own `images/`."""
    problem: str = ""
    description: str = ""
    accelerator: str = ""
    python: str = ""
    follows_index: bool = False
    """Whether it has no parent and bounds no version, so that relocking at a later date upgrades it."""
    lock: LockState = "none"
    lock_folder: Path | None = None
    versions: dict[str, str] = field(default_factory=dict)
    """Every Python package in its lock."""
    level: Level | None = None
    """What its lock was last certified as on this machine, while that still applies."""
    changed: Changed | None = None
    """What to catch up with: `requirements` since the lock, or the `lock` or `code` since the certificate."""
    why: str = ""
    """The same in words."""
    no_tpu: bool = False
    """Whether that certificate, or else the lock, is of the variant without libtpu."""
    image: str = ""
    """The name of the image that its lock builds, which ends in `-no-tpu` while a runtime is unpinned."""
    level_without_tpu: PassingLevel = "simulated"
    """The highest level that this image can reach on a machine with no TPU."""


@dataclass(frozen=True, kw_only=True)
class ListResult(Result):
    """The result of `list_targets`."""

    targets: list[TargetInfo]


@takes(InProject)
def list_targets(_: InProject, call: Call) -> ListResult:
    """Describes the project's targets and the shipped ones. It needs no network and no cache."""
    certificates = [found for found in Records().all() if found.is_of_image]
    own = call.project.own_names()
    targets = []
    for name in call.project.files():
        try:
            targets.append(_describe(call.project, name, name in own, certificates))
        except InputError as error:
            ui.warn(error.message)
            targets.append(TargetInfo(name=name, is_own=name in own, problem=error.message))
    return ListResult(targets=targets)


def _describe(project: Project, name: str, is_own: bool, certificates: list[Certificate]) -> TargetInfo:
    target = project.target(name)
    is_bounded = any(requirement.specifier for requirement in target.requirements)
    info = TargetInfo(
        name=name,
        is_own=is_own,
        description=target.description,
        accelerator=target.accelerator,
        python=target.python,
        follows_index=target.parent is None and not (is_bounded or target.unread),
        lock_folder=project.lock_folder(target),
    )
    row, lock = standing.of_target(project, target, certificates), project.find_lock(target)
    info = replace(info, lock=row.lock, changed=row.changed, why=row.why)
    if lock is None:
        return info
    compiles = any(runtime.framework != "other" for runtime in lock.runtimes)
    info = replace(
        info,
        python=lock.python if target.unread else target.python,
        versions=lock.versions,
        no_tpu=bool(lock.unpinned),
        image=f"{name}-no-tpu" if lock.unpinned else name,
        level_without_tpu="compiled" if compiles and not lock.unpinned else "simulated",
    )
    found = row.certificate
    if found and not row.stale and found.predicate.accelerator == lock.accelerator:
        return replace(info, level=found.level, no_tpu=found.predicate.no_tpu)
    return info


def target_names(*, project: AnyPath | None = None) -> list[str]:
    """Names the project's targets and the shipped ones, without reading them."""
    with calling(project, None, None) as call:
        return list(call.project.files())


def accelerator_names() -> list[str]:
    """Names the types of TPU that a target can be for."""
    return list(accelerators.table())
