"""A project that setuptools builds from `setup.py` and `setup.cfg`. The script is only read here."""

import ast
import configparser
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tpuenv._internal.requirements import conditions, requirements_file
from tpuenv._internal.requirements.projects.listed import Entry, Listed
from tpuenv._internal.requirements.projects.script_values import Computed, Script, bound, called
from tpuenv.errors import InputError

_COMPUTED = "The script computes this list. Write it as a plain list, or give a requirements file with -r."
# The text that these are given is a path, a mode, an encoding, a variable or a message, and never a package.
_ABOUT_FILES = {"open", "join", "joinpath", "Path", "read_text", "decode", "print", "getenv"}


def listed(folder: Path) -> Listed | None:
    script, settings = folder / "setup.py", folder / "setup.cfg"
    if not (script.is_file() or settings.is_file()):
        return None
    found = Listed(script if script.is_file() else settings)
    given = _of_settings(settings) if settings.is_file() else {}
    module = _parsed(script) if script.is_file() else ast.Module([], [])
    of_script = _arguments(module) if script.is_file() else {}
    # Arguments that can't be read may be these two, unless `setup.cfg` has the requirements.
    if "**" in of_script and "install_requires" not in given:
        given |= dict.fromkeys(("install_requires", "extras_require"), Computed(ast.Constant(None)))
    given |= of_script
    if given.get("pbr") and (folder / "requirements.txt").is_file():
        given.setdefault("install_requires", ["-r requirements.txt"])
    name, python = given.get("name"), given.get("python_requires")
    found.name = name if isinstance(name, str) else ""
    found.requires_python = python if isinstance(python, str) else ""

    found.dependencies = _entries("install_requires", given.get("install_requires"), module, found)
    extras = given.get("extras_require") or {}
    found.has_hidden_extras = isinstance(extras, Computed)
    for key, value in () if found.has_hidden_extras else extras.items():
        # setuptools takes `extra:marker` as a key, and with no extra the lines are plain requirements.
        extra, _, marker = key.partition(":")
        lines = _entries(f"extras_require[{extra}]", value, module, None)
        holder = found.extras.setdefault(canonicalize_name(extra), []) if extra else found.dependencies
        holder += [_marked(entry, marker) for entry in lines] if marker else lines
    return found


def _marked(entry: Entry, marker: str) -> Entry:
    if entry.fault or entry.text.startswith("-r "):
        return Entry(entry.text, fault=_COMPUTED)
    text, _, own = entry.text.partition(";")
    return Entry(conditions.marked(text.strip(), own.strip(), marker))


def _parsed(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(requirements_file.text_of(path))
    except (SyntaxError, MemoryError):
        raise InputError(f"{path} is not valid Python 3.", "Give the project's requirements file.") from None


def _arguments(module: ast.Module) -> dict[str, Any]:
    """Gives the arguments of `setup()`. Of several calls, only what they agree on is known."""
    calls = [node for node in ast.walk(module) if isinstance(node, ast.Call) and called(node) == "setup"]
    unknown = Computed(ast.Constant(None))
    if not 0 < len(calls) < 10:
        return {"**": unknown}
    first, *others = (Script(module, call).arguments() for call in calls)
    for other in others:
        first = {
            key: first[key] if first.get(key, unknown) == other.get(key) else unknown for key in first | other
        }
    return first


def _of_settings(path: Path) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes="#")
    try:
        parser.read_string(requirements_file.text_of(path))
    except configparser.Error:
        raise InputError(
            f"{path} is not a valid setup.cfg.", "Give the project's requirements file."
        ) from None
    sections = {name: dict(parser[name]) for name in parser.sections()}
    options = sections.get("metadata", {}) | sections.get("options", {})
    found: dict[str, Any] = {key.replace("-", "_"): value for key, value in options.items()}
    if "install_requires" in found:
        found["install_requires"] = _setting(found["install_requires"])
    extras = sections.get("options.extras_require", {})
    return found | {"extras_require": {name: _setting(value) for name, value in extras.items()}}


def _setting(text: str) -> list[str]:
    """Splits a list of `setup.cfg`. On one line, a semicolon stands between requirements."""
    if text.strip().startswith("file:"):
        return [f"-r {name.strip()}" for name in text.strip().removeprefix("file:").split(",")]
    return text.splitlines() if "\n" in text else re.split(r";(?![^;]*['\"])", text)


def _entries(key: str, value: Any, module: ast.Module, noting: Listed | None) -> list[Entry]:
    if not isinstance(value, Computed):
        texts = [value] if isinstance(value, str) else value or []
        return [Entry(line) for text in texts for _, line in requirements_file.logical_lines(text)]
    if not (name := _file_read(value.node, module)):
        return [Entry(key, fault=_COMPUTED)]
    if noting:
        noting.notes.append(f"{noting.path} computes its requirements, so they are read from {name}.")
    return [Entry(f"-r {name}")]


def _file_read(node: ast.expr, module: ast.Module) -> str:
    """Names the one file that a list is made from. It is empty if the code may add or drop a package."""
    names, trees = set(), _making(node, module)
    imported = set(_from_other_code(module))
    for part in (part for tree in trees for part in ast.walk(tree)):
        if isinstance(part, ast.Name) and part.id in imported:
            return ""
        if isinstance(part, ast.Slice) and not any(isinstance(x, ast.Name) for x in ast.walk(part)):
            return ""
    for part in (part for tree in trees for part in _outermost(tree)):
        texts = [x.value for x in _in_order(part) if isinstance(x, ast.Constant) and isinstance(x.value, str)]
        if isinstance(part, ast.Constant) and texts and not _is_file(texts[0]) and _is_package(texts[0]):
            return ""
        if files := [text for text in texts if _is_file(text)]:
            folders = [text for text in texts[: texts.index(files[0])] if text]
            names |= {os.path.normpath(os.path.join(*folders, *files))}
    return names.pop() if len(names) == 1 else ""


def _from_other_code(module: ast.Module) -> Iterator[str]:
    """Names what the script imports from modules that may hold lists of their own."""
    known = {*sys.stdlib_module_names, "setuptools", "pkg_resources", "packaging", "pip"}
    for node in ast.walk(module):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if (getattr(node, "module", "") or alias.name).partition(".")[0] not in known:
                yield alias.asname or alias.name.partition(".")[0]


def _is_file(text: str) -> bool:
    return bool(re.fullmatch(r"[\w./-]+\.(txt|in|pip)", text))


def _is_package(text: str) -> bool:
    try:
        return bool(Requirement(text.strip()))
    except InvalidRequirement:
        return False


def _in_order(tree: ast.AST) -> Iterator[ast.AST]:
    yield tree
    for child in ast.iter_child_nodes(tree):
        yield from _in_order(child)


def _outermost(tree: ast.AST) -> Iterator[ast.AST]:
    """Gives each constant, but as one part those that make up a path or a message."""
    is_path = called(tree) in _ABOUT_FILES or isinstance(getattr(tree, "op", None), ast.Div)
    is_variable = isinstance(tree, ast.Call) and ast.unparse(tree.func).endswith("environ.get")
    is_docstring = isinstance(tree, ast.Expr) and isinstance(tree.value, ast.Constant)
    if is_path or is_variable or isinstance(tree, ast.Constant):
        yield tree
    elif not (is_docstring or isinstance(tree, ast.Raise)):
        for child in ast.iter_child_nodes(tree):
            yield from _outermost(child)


def _making(node: ast.expr, module: ast.Module) -> list[ast.AST]:
    """Finds the expression and every statement that may have a part in its value."""
    found: list[ast.AST] = [node]
    statements = list(_statements(module.body))
    for tree in found:
        names = {x.id for x in ast.walk(tree) if isinstance(x, ast.Name)}
        if isinstance(tree, ast.FunctionDef):
            names -= set(bound(tree)) - {tree.name}
        found += [x for x, written in statements if x not in found and names & written]
    return found


def _statements(block: list[ast.stmt]) -> Iterator[tuple[ast.AST, set[str]]]:
    """Gives the statements on the way to `setup()`, each with the variables that it may set or change."""
    for statement in block:
        if any(called(node) == "setup" for node in ast.walk(statement)):
            yield from _statements(getattr(statement, "body", []))
        elif not isinstance(statement, ast.Import | ast.ImportFrom):
            yield statement, set(_written(statement))


def _written(statement: ast.stmt) -> Iterator[str]:
    own = set(bound(statement))
    is_function = isinstance(statement, ast.FunctionDef)
    yield from [statement.name] if isinstance(statement, ast.FunctionDef) else own
    for node in ast.walk(statement):
        holders: list[ast.AST] = []
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            holders = [getattr(node.value.func, "value", node), *node.value.args]
        elif (isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)) or isinstance(
            node, ast.Assign
        ):
            holders = [node.value]
        yield from (x.id for x in holders if isinstance(x, ast.Name) and not (is_function and x.id in own))
