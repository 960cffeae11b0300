"""The packages that a project describes. What each one holds is left to its build backend."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tpuenv._internal.model.manifest import OwnPackage
from tpuenv._internal.model.target import NAME
from tpuenv._internal.requirements.declared import Dependencies
from tpuenv.errors import InputError

_BESIDE_THE_CODE = re.compile(r"(?i)tests?|docs?|examples?|scripts|benchmarks?|tools|notebooks|ci")

_NOT_CARRIED = re.compile(r"(?s).*: (the package (?:(\S+) )?itself, .*)")


def not_carried(declared: Dependencies) -> dict[str, str]:
    """Names each package that the project describes and that can't be built, with the reason."""
    found = filter(None, map(_NOT_CARRIED.fullmatch, declared.not_carried))
    return {match[2] or "setup.py": match[1] for match in found}


def _has_package(folder: Path, name: str) -> bool:
    """Tells a package from a folder of scripts whose `pyproject.toml` only lists their dependencies."""
    for path in folder.iterdir():
        if path.name == "src" or canonicalize_name(path.name.removesuffix(".py")) == canonicalize_name(name):
            if path.suffix == ".py" or any(path.rglob("*.py")):
                return True
        elif not _BESIDE_THE_CODE.fullmatch(path.name) and any(path.glob("__init__.py")):
            return True
    return False


def _asks_for_build(folder: Path, data: Mapping[str, Any]) -> bool:
    tool = data.get("tool", {})
    # `poetry init` names its backend in every project, whether or not there is a package to build.
    if "poetry" in tool or "poetry" in data.get("build-system", {}).get("build-backend", ""):
        return bool(tool.get("poetry", {}).keys() & {"packages", "build"})
    has_settings = "build-system" in data or "setuptools" in tool or tool.get("uv", {}).get("package")
    return bool(has_settings) or (folder / "setup.py").is_file()


def of_pyproject(path: Path, data: Mapping[str, Any], declared: Dependencies) -> None:
    tool = data.get("tool", {})
    about = {**tool.get("poetry", {}), **data.get("project", {})}
    if (
        "name" not in about
        or about.get("package-mode") is False
        or tool.get("uv", {}).get("package") is False
    ):
        return
    is_built = _asks_for_build(path.parent, data) or _has_package(path.parent, about["name"])
    add(declared, path, about["name"], is_built)


def add(declared: Dependencies, path: Path, name: str, is_built: bool = True) -> None:
    """Notes the package that the file `path` describes."""
    name = canonicalize_name(name)
    if not NAME.fullmatch(name):
        raise InputError(f"{path} names its package {name[:80]!r}, which pip wouldn't take.", "Rename it.")
    if any(package.name == name for package in declared.packages):
        return
    folder = declared.inside(path.parent) if is_built else None
    if is_built and folder is None:
        declared.not_carried.append(f"{path}: the package {name} itself, which lies outside this folder")
    # A package with no code is still noted, so that no index's package of that name is taken for it.
    declared.packages.append(OwnPackage(name=name, version="", code=(folder.as_posix(),) if folder else ()))
