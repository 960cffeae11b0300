"""A project that setuptools builds from `setup.py` and `setup.cfg`. The script is only read here."""

import ast
import configparser
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tpuenv._internal.requirements import own_package, requirements_file
from tpuenv._internal.requirements.declared import Dependencies, shaped
from tpuenv._internal.utils import files
from tpuenv.errors import InputError

_MAX_ITEMS = 100_000


class _Computed(Exception):
    """Only running the script would give this value."""


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    """Evaluates literals, the names that were given such values, their sums, and lookups in them."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name) and node.id in names:
        return names[node.id]
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        items: list[Any] = []
        for item in node.elts:
            items = _sum(
                items, _value(item.value, names) if isinstance(item, ast.Starred) else [_value(item, names)]
            )
        return items
    if isinstance(node, ast.Dict):
        return {
            _value(key, names): _value(x, names) for key, x in zip(node.keys, node.values, strict=True) if key
        }
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _sum(_value(node.left, names), _value(node.right, names))
    if isinstance(node, ast.Subscript):
        with suppress(LookupError):
            return _value(node.value, names)[_value(node.slice, names)]
    raise _Computed


def _sum(left: Any, right: Any) -> Any:
    if len(left) + len(right) > _MAX_ITEMS:
        raise _Computed
    return left + right


def _names(module: ast.Module) -> dict[str, Any]:
    """Follows the script's plain assignments. A name that anything else changes is no longer known."""
    names: dict[str, Any] = {}
    for statement in module.body:
        with suppress(_Computed, TypeError):
            if isinstance(statement, ast.Assign):
                _assign(statement.targets[0], _value(statement.value, names), names)
                continue
            if isinstance(statement, ast.AugAssign) and isinstance(statement.op, ast.Add):
                total = _sum(_value(statement.target, names), _value(statement.value, names))
                _assign(statement.target, total, names)
                continue
        for node in ast.walk(statement):
            is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
            is_changed = is_stored or getattr(node, "attr", "") in ("append", "extend", "update", "remove")
            holder = getattr(node, "value", node)
            if is_changed and isinstance(holder, ast.Name):
                names.pop(holder.id, None)
    return names


def _assign(target: ast.expr, value: Any, names: dict[str, Any]) -> None:
    if isinstance(target, ast.Name):
        names[target.id] = value
    elif isinstance(target, ast.Subscript):
        _value(target.value, names)[_value(target.slice, names)] = value


def _of_script(path: Path) -> dict[str, Any]:
    """Gives the arguments of `setup()`. One that is computed is None."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(requirements_file.text_of(path))
    except (SyntaxError, MemoryError):
        raise InputError(f"{path} is not valid Python 3.", "Give the project's requirements file.") from None
    names = _names(module)
    calls = [node for node in ast.walk(module) if isinstance(node, ast.Call)]
    found: dict[str, Any] = {}
    for call in (call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "setup"):
        for keyword in call.keywords:
            # `**arguments` may hold the requirements.
            key = keyword.arg or "install_requires"
            found.setdefault(key, None)
            with suppress(_Computed, TypeError):
                found[key] = _value(keyword.value, names) if keyword.arg else found[key]
    texts = [node.value for node in ast.walk(module) if isinstance(node, ast.Constant)]
    return found | {"files": [text for text in texts if str(text).endswith((".txt", ".in"))]}


def _of_settings(path: Path) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes="#")
    try:
        parser.read_string(requirements_file.text_of(path))
    except configparser.Error:
        raise InputError(
            f"{path} is not a valid setup.cfg.", "Give the project's requirements file."
        ) from None
    sections = {name: dict(parser[name]) for name in parser.sections()}
    found: dict[str, Any] = sections.get("metadata", {}) | sections.get("options", {})
    found["extras_require"] = sections.get("options.extras_require", {})
    return found


def _listed(value: Any) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else value
    return [line.strip() for line in lines if line.strip()]


def read(folder: Path, extras: Sequence[str], declared: Dependencies) -> None:
    script, settings = folder / "setup.py", folder / "setup.cfg"
    path = script if script.is_file() else settings
    declared.opening(path)
    with shaped(path):
        given = _of_settings(settings) if settings.is_file() else {}
        given |= _of_script(script) if script.is_file() else {}
        reader = requirements_file.Reader(declared)
        for line in _requirements(path, given, extras, declared):
            reader.line(
                str(path), line.replace("file:", "-r ", 1) if line.startswith("file:") else line, folder
            )
        declared.requires_python = declared.requires_python or given.get("python_requires") or ""
        _add_package(path, given, declared)


def _requirements(
    path: Path, given: dict[str, Any], extras: Sequence[str], declared: Dependencies
) -> list[str]:
    lines = given.get("install_requires", [])
    if lines is None:
        named = [
            name
            for name in (*given["files"], "requirements.txt")
            if "requirements" in name and (path.parent / name).is_file()
        ]
        if not named:
            raise InputError(
                f"{path} computes its requirements, which can't be read from it.", "Give a requirements file."
            )
        lines = [f"-r {min(named, key=len)}"]
        declared.notes.append(
            f"{path} computes its requirements, so they are read from {min(named, key=len)}."
        )
    known = {canonicalize_name(name): x for name, x in (given.get("extras_require") or {}).items()}
    for extra in map(canonicalize_name, extras):
        if extra not in known:
            raise InputError(
                f"{path} has no extra {extra!r} that can be read.", f"It has: {', '.join(known) or 'none'}."
            )
        lines = [*_listed(lines), *_listed(known[extra])]
    return _listed(lines)


def _add_package(path: Path, given: dict[str, Any], declared: Dependencies) -> None:
    settings = path.with_name("pyproject.toml")
    about = files.read_toml(settings, files.CHUNK).get("project", {}) if settings.is_file() else {}
    if not (name := about.get("name") or given.get("name")):
        declared.not_carried.append(f"{path}: the package itself, since its name can't be read")
        return
    own_package.add(declared, path, name)
