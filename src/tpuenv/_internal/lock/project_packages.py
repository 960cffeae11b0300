"""The project's own packages, each as the wheel that its build backend makes.

They are pinned when a lock is put to use, and not in the lockfile, which would change with every commit.
The modules that build them are imported late, since they are slow and most targets have no package.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.conda import interpreter
from tpuenv._internal.context import project_tests
from tpuenv._internal.model.manifest import Manifest, OwnPackage
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv.errors import InputError

if TYPE_CHECKING:
    from tpuenv._internal.context.package_wheel import Built


def _packages(target: Target) -> tuple[OwnPackage, ...]:
    return tuple(package for package in target.packages if package.code)


def added(lock: Manifest, target: Target, root: Path, store: Store, rebuild: bool = False) -> Manifest:
    """Adds to a lock what its followed target holds now. A package is built if its files have changed."""
    if not (_packages(target) and interpreter.can_run()):
        return replace(_with(lock, (), target, root), packages=_packages(target))
    from tpuenv._internal.context.package_source import Survey
    from tpuenv._internal.context.package_wheel import Builder

    survey, found = Survey(target, root), []
    with store.cache.in_use():
        for package in _packages(target):
            tools = next((one for one in lock.build_tools if one.package == package.name), None)
            if tools is None:
                from tpuenv._internal.lock import build_tools

                tools = build_tools.for_older_lock(package, survey, lock, store)
            found.append(Builder(package, tools, survey, lock, store).built(rebuild))
        made = _with(lock, found, target, root)
        _refuse_secrets(made, target, store)
    return made


def _refuse_secrets(lock: Manifest, target: Target, store: Store) -> None:
    from tpuenv._internal.context import secrets

    try:
        secrets.check_wheels(lock.own_wheels, target, store)
    except InputError as error:
        # The message names a file by its path in the wheel, and the user knows its path in the project.
        sources = [pair for package in lock.packages for pair in package.sources.items()]
        named = [path for member, path in sources if member != path and member in error.message]
        where = f"\nIn the project, see {', '.join(named)}." if named else ""
        raise InputError(error.message + where, error.hint) from None


def as_last_built(lock: Manifest, target: Target, root: Path) -> Manifest | None:
    """Gives what `added` would, if that is known with no build."""
    found = []
    if _packages(target):
        from tpuenv._internal.context import package_source, package_wheel

        survey = package_source.Survey(target, root)
        for package in _packages(target):
            if (built := package_wheel.last_built(lock, package, survey)) is None:
                return None
            found.append(built)
    return _with(lock, found, target, root)


def _with(lock: Manifest, found: Sequence["Built"], target: Target, root: Path) -> Manifest:
    packages = tuple(built.package for built in found)
    imported = [one.name for one in packages if target.imports is None or one.name in target.imports]
    left_out = {path: why for built in found for path, why in built.left_out.items()}
    for name, why in target.unbuilt.items():
        hint = "Fix that, or point `requirements-from` at a file that doesn't need it."
        left_out[name] = f"The image lacks {why}. {hint}"
    # A backend may compute requirements that can't be read from the project's files.
    known = {*lock.wanted_versions, *LIBTPUS, *target.without, *target.replaced}
    for built in found:
        for name in sorted(set(built.needs) - known - {package.name for package in target.packages}):
            left_out[name] = (
                f"The wheel of {built.package.name} requires {name}, which is not in the lock. "
                "Add it to the target's `requirements`, or to `without`."
            )
    named = tuple(sorted({*lock.named, *imported})) if imported else lock.named
    lock = replace(lock, packages=packages, named=named, left_out=left_out)
    return project_tests.added(lock, target, root)
