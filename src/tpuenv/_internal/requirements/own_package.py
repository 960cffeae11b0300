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


def is_package(data: Mapping[str, Any]) -> bool:
    """Says whether the `pyproject.toml` with this content lets its project be installed."""
    tool = data.get("tool", {})
    return False not in (tool.get("poetry", {}).get("package-mode"), tool.get("uv", {}).get("package"))


def is_built(folder: Path, data: Mapping[str, Any], name: str) -> bool:
    if not is_package(data):
        return False
    if "project" not in data and "poetry" not in data.get("tool", {}):
        return (folder / "setup.py").is_file() or bool(name and (folder / "setup.cfg").is_file())
    return bool(name) and (_asks_for_build(folder, data) or _has_package(folder, name))


def add(declared: Dependencies, path: Path, name: str, is_built: bool, pythons: frozenset[str]) -> None:
    """Notes the package that the file `path` describes."""
    if not NAME.fullmatch(name):
        raise InputError(f"{path} names its package {name[:80]!r}, which pip wouldn't take.", "Rename it.")
    declared.package_pythons[name] = pythons | declared.package_pythons.get(name, frozenset())
    if any(package.name == name for package in declared.packages):
        return
    folder = declared.inside(path.parent) if is_built else None
    if is_built and folder is None:
        declared.not_carried.append(f"{path}: the package {name} itself, which lies outside this folder")
    # A package with no code is still noted, so that no index's package of that name is taken for it.
    declared.packages.append(OwnPackage(name=name, version="", code=(folder.as_posix(),) if folder else ()))
