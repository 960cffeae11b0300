"""Where a project keeps the code of its own package. No build backend is run to find out."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tpuenv._formats.dependencies.declared import Dependencies
from tpuenv._ground.model.manifest import OwnPackage
from tpuenv._ground.model.target import NAME
from tpuenv._ground.util import files
from tpuenv.errors import InputError

_NOT_CODE = re.compile(r"(?i)tests?|docs?|examples?|scripts|benchmarks?|tools|notebooks|ci|build|dist|venv")
_COMPILING = re.compile(r"maturin|scikit.build|meson|setuptools.rust|pybind11|nanobind|(?i:cython)")
_VERSION = re.compile(r"""^__version__\s*(?::\s*str\s*)?=\s*["']([^"']+)["']""", re.MULTILINE)
_LABEL = re.compile(r"\w[\w.+-]*")
_FUNCTION = re.compile(r"[\w.]+(\s*:\s*[\w.]+)?(\s*\[[\w, -]*\])?")
_MAX_SOURCE = 4 << 20


def _has_code(path: Path) -> bool:
    if path.suffix == ".py":
        return path.stem.isidentifier() and path.is_file()
    return path.name.isidentifier() and path.is_dir() and any(path.rglob("*.py"))


def by_name(roots: Iterable[Path], patterns: Iterable[str]) -> list[Path]:
    """Finds the top-level packages and modules that dotted names like `optimum.tpu*` stand for."""
    tops = [pattern.partition(".")[0] for pattern in patterns]
    found = [
        path for root in roots for top in tops if top for x in (top, f"{top}.py") for path in root.glob(x)
    ]
    return sorted(filter(_has_code, set(found)))


def by_custom(folder: Path, name: str) -> list[Path]:
    """Looks where build backends do: in `src/`, for the project's name, and then for any package."""
    module = name.replace("-", "_")
    for root in (folder / "src", folder):
        inside = sorted(root.glob("*"))
        if namesakes := [path for path in inside if path.stem.lower() == module and _has_code(path)]:
            return namesakes if root == folder else by_name([root], ["*"])
    for root in (folder / "src", folder):
        marked = sorted(path.parent for path in root.glob("*/__init__.py"))
        if packages := [path for path in marked if _has_code(path) and not _NOT_CODE.fullmatch(path.name)]:
            return packages
    return []


def _configured(folder: Path, tool: Mapping[str, Any]) -> list[Path]:
    """Reads the settings of hatch, Poetry, uv, flit and setuptools."""
    hatch = tool.get("hatch", {}).get("build", {})
    if paths := hatch.get("targets", {}).get("wheel", {}).get("packages") or hatch.get("packages"):
        return [folder / path for path in paths if _has_code(folder / path)]
    if rows := tool.get("poetry", {}).get("packages"):
        tops = [(folder / row.get("from", ""), row["include"].partition("/")[0]) for row in rows]
        return [path for root, top in tops for path in by_name([root], [top])]
    if uv := tool.get("uv", {}).get("build-backend"):
        names = uv.get("module-name", [])
        return by_name([folder / uv.get("module-root", "src")], [names] if isinstance(names, str) else names)
    if module := tool.get("flit", {}).get("module", {}).get("name"):
        return by_name([folder / "src", folder], [module])
    setuptools = tool.get("setuptools", {})
    roots = [folder / setuptools.get("package-dir", {}).get("", "")]
    packages = setuptools.get("packages", [])
    if isinstance(packages, dict):
        find = packages.get("find", {})
        roots = [folder / where for where in find.get("where", ())] or roots
        packages = find.get("include", ["*"] if roots != [folder] else [])
    return by_name(roots, [*packages, *setuptools.get("py-modules", ())])


def of_pyproject(path: Path, data: Mapping[str, Any], declared: Dependencies) -> None:
    tool = data.get("tool", {})
    about = {**tool.get("poetry", {}), **data.get("project", {})}
    if (
        "name" not in about
        or about.get("package-mode") is False
        or tool.get("uv", {}).get("package") is False
    ):
        return
    points = {"console_scripts": about.get("scripts", {}) | about.get("gui-scripts", {})}
    points |= about.get("entry-points", {}) | about.get("plugins", {})
    if _COMPILING.search(" ".join(data.get("build-system", {}).get("requires", ()))):
        declared.not_carried.append(
            f"{path}: what its build compiles. Name a built wheel by its path instead"
        )
    add(declared, path, about["name"], str(about.get("version", "")), _configured(path.parent, tool), points)


def add(
    declared: Dependencies,
    path: Path,
    name: str,
    version: str,
    code: Sequence[Path],
    entry_points: Mapping[str, Mapping[str, Any]],
) -> None:
    """Notes the package that the file `path` describes. With no `code`, it is looked for."""
    name = canonicalize_name(name)
    if not NAME.fullmatch(name):
        raise InputError(f"{path} names its package {name[:80]!r}, which pip wouldn't take.", "Rename it.")
    if any(package.name == name for package in declared.packages):
        return
    code = code or by_custom(path.parent, name)
    inside = [declared.inside(one.parent) for one in code]
    if None in inside:
        declared.not_carried.append(f"{path}: the package {name} itself, which lies outside this folder")
        code, inside = [], []
    paths = tuple((root / one.name).as_posix() for root, one in zip(inside, code, strict=True) if root)
    # A package with no code is still noted, so that no index's package of that name is taken for it.
    declared.packages.append(
        OwnPackage(name=name, version=_version(version, code), code=paths, entry_points=_plain(entry_points))
    )


def _version(stated: str, code: Sequence[Path]) -> str:
    """A version that a build would compute, from git for one, is 0."""
    sources = [folder / name for folder in code for name in ("__init__.py", "version.py", "__about__.py")]
    for source in [] if stated else filter(Path.is_file, sources):
        if found := _VERSION.search(files.read_text(source, _MAX_SOURCE, errors="replace")):
            stated = found[1]
            break
    try:
        return str(Version(stated))
    except InvalidVersion:
        return "0"


def _plain(entry_points: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, str]]:
    """Keeps the entry points that are a plain name and a function, since both are written into files."""
    found: dict[str, dict[str, str]] = {}
    for group, points in entry_points.items():
        for name, value in points.items():
            is_plain = _LABEL.fullmatch(group) and _LABEL.fullmatch(name) and _FUNCTION.fullmatch(str(value))
            if is_plain and (":" in value or group != "console_scripts"):
                found.setdefault(group, {})[name] = re.sub(r"\s|\[.*", "", value)
    return found
