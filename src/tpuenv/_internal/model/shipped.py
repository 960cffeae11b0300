"""Choosing among the shipped targets."""

from collections.abc import Iterable
from functools import cache

from tpuenv._internal.compat.releases import FRAMEWORKS
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.model.project import Project
from tpuenv._internal.utils import places


@cache
def locks() -> list[Manifest]:
    project = Project(places.bundled())
    return [project.lock(project.target(name)) for name in project.files()]


def best(among: Iterable[Manifest], platform: str | None, generation: str) -> Manifest:
    """Chooses the lock that suits a machine best.

    The chip counts most, if it is known. Then come the platform, having both frameworks, and being new.
    """

    def fit(lock: Manifest) -> tuple[object, ...]:
        frameworks = sum(name in lock.versions for name in FRAMEWORKS)
        same_chip = lock.accelerator.startswith(f"{generation}-")
        return same_chip, lock.target.startswith(platform or "tpu-vm"), frameworks, lock.as_of

    return max(among, key=fit)
