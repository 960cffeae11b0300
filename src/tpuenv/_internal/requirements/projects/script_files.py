"""Finds the requirements file that a list in a `setup.py` is read from, without running the script."""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from tpuenv._internal.requirements.projects.script_paths import opened
from tpuenv._internal.requirements.projects.script_values import bound, called

# The text that these are given is a path, a mode, an encoding, a variable or a message, and never a package.
_ABOUT_FILES = {"open", "join", "joinpath", "Path", "read_text", "decode", "print", "getenv"}


def file_read(node: ast.expr, module: ast.Module, folder: Path) -> str:
    """Names the one file that a list is made from. It is empty if the code may add or drop a package."""
    trees = _making(node, module)
    imported = set(_from_other_code(module))
    for part in (part for tree in trees for part in ast.walk(tree)):
        if isinstance(part, ast.Name) and part.id in imported:
            return ""
        if isinstance(part, ast.Slice) and not any(isinstance(x, ast.Name) for x in ast.walk(part)):
            return ""
    if any(_is_package(text) and not _is_file(text) for tree in trees for text in _loose_texts(tree)):
        return ""
    script = [*(statement for statement, _ in _statements(module.body)), node]
    names = {name for name in opened(script, trees, folder) if _is_file(name)}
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


def _loose_texts(tree: ast.AST) -> Iterator[str]:
    """Gives each text that is no part of a path or a message."""
    is_path = called(tree) in _ABOUT_FILES or isinstance(getattr(tree, "op", None), ast.Div)
    is_variable = isinstance(tree, ast.Call) and ast.unparse(tree.func).endswith("environ.get")
    is_docstring = isinstance(tree, ast.Expr) and isinstance(tree.value, ast.Constant)
    if isinstance(tree, ast.Constant) and isinstance(tree.value, str):
        yield tree.value
    elif not (is_path or is_variable or is_docstring or isinstance(tree, ast.Raise)):
        for child in ast.iter_child_nodes(tree):
            yield from _loose_texts(child)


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


def _statements(block: list[ast.stmt]) -> Iterator[tuple[ast.stmt, set[str]]]:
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
