"""Reading `requirements-from`, which gives a target the dependencies that the project's files name now."""

import dataclasses
import re
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tpuenv._internal.compat.releases import LIBTPUS, STACK
from tpuenv._internal.model import target as targets
from tpuenv._internal.model.manifest import OwnPackage
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target, TargetFile
from tpuenv._internal.utils import files
from tpuenv.errors import InputError

if TYPE_CHECKING:
    from tpuenv._internal.requirements.declared import Dependencies


def followed(project: Project, target: Target) -> Target:
    """Gives the target with the project's files read. One that points at none stays as it is."""
    own = target.unread
    if own is None:
        return target
    parent = target.parent and followed(project, target.parent)
    if not own.requirements_from:
        return targets.merge(target.path, own, parent)
    # The readers take long to import, and the shipped targets need none.
    from tpuenv._internal.requirements import own_package, reading
    from tpuenv._internal.requirements.declared import UNNAMED

    paths = [project.folder / name for name in own.requirements_from]
    declared = reading.read(paths, own.extras, None, project.folder)
    declared.replace_lines(own.instead)
    for line in declared.lines:
        if line.requirement.name == UNNAMED:
            declared.refuse(line.origin, line.text, "It doesn't name its package: write NAME @ ADDRESS.")
    if declared.refusals:
        first = declared.refusals[0]
        raise InputError(
            f"{first.origin}: {first.text[:200]}: {first.reason}",
            f"Fix that line, or put another in its place under [instead] in {target.path}.",
        )
    made = with_dependencies(target.path, own, declared, parent)
    if not declared.suits(made.python):
        raise InputError(
            f"The project needs Python {declared.requires_python}, and {target.name} has {made.python}.",
            f"Set `python` in {target.path}.",
        )
    unbuilt = made.unbuilt | own_package.not_carried(declared)
    return dataclasses.replace(made, unbuilt={x: why for x, why in unbuilt.items() if x not in made.without})


def expanded(own: TargetFile, declared: "Dependencies", parent: Target | None) -> TargetFile:
    """Gives what the target's file would say with the project's dependencies written into it."""
    out = set(map(canonicalize_name, own.without))
    inherited = {requirement.name for requirement in (parent.requirements if parent else ())}
    wanted = [line.requirement for line in declared.lines if line.requirement.name not in out]
    # A bare name adds nothing to the parent's line, and would take its bounds away.
    lines = [str(one) for one in wanted if not (str(one) == one.name and one.name in inherited)]
    python = own.python or declared.python or (parent.python if parent else "")
    # tpuenv chooses the TPU stack, and the parent has chosen its own requirements.
    guarded = (declared.no_fallback - set(LIBTPUS)) | (declared.unasked - inherited - set(STACK))
    return replace(
        own,
        requirements_from=(),
        extras=(),
        instead={},
        python=own.python or declared.python,
        requirements=tuple(dict.fromkeys([*lines, *own.requirements])),
        constraints=(*(str(line.requirement) for line in declared.constraints), *own.constraints),
        system_packages=tuple(dict.fromkeys([*declared.system_packages, *own.system_packages])),
        extra_indexes=(*own.extra_indexes, *declared.indexes),
        find_links=(*own.find_links, *declared.links),
        overrides=tuple(dict.fromkeys([*declared.overrides, *own.overrides])),
        package_indexes=declared.package_indexes(python) | own.package_indexes,
        no_fallback=tuple(dict.fromkeys([*sorted(guarded - out), *own.no_fallback])),
        pre=(declared.pre or None) if own.pre is None else own.pre,
    )


def with_dependencies(path: Path, own: TargetFile, declared: "Dependencies", parent: Target | None) -> Target:
    """Gives the target with the dependencies added. The parent's bounds go, and its pins stay preferred."""
    added = declared.packages_for(own.python or declared.python or (parent.python if parent else ""))
    names = {package.name for package in added}
    base = parent and dataclasses.replace(
        parent, requirements=tuple(_unbounded(one) for one in parent.requirements if one.name not in names)
    )
    made = targets.merge(path, expanded(own, declared, parent), base)
    packages = {package.name: package for package in (*made.packages, *added)}
    installed = tuple(package for name, package in packages.items() if name not in made.without)
    replaced = (*made.replaced, *(canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in own.instead))
    return dataclasses.replace(made, parent=parent, follows=True, packages=installed, replaced=replaced)


def _unbounded(requirement: Requirement) -> Requirement:
    """Drops the requirement's bounds. Those on libtpu stay, since they give both frameworks one runtime."""
    found = copy(requirement)
    if found.name not in LIBTPUS:
        found.specifier = SpecifierSet()
    return found


def build_requirements(package: OwnPackage, root: Path) -> tuple[str, ...]:
    """Reads `requires` from the `[build-system]` of one of the project's own packages."""
    path = root / package.folder / "pyproject.toml"
    system = files.read_toml(path, files.CHUNK).get("build-system") if path.is_file() else None
    asked = system.get("requires") if isinstance(system, dict) else None
    return tuple(sorted(map(str, asked))) if isinstance(asked, list) else ()
