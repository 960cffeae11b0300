"""Finds a user's tests by reading their source, since pytest silently leaves many of them out."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_TEST_FILE = re.compile(r"(?i)(test_.*|.*_test)\.(py|sh|bash|bats|ipynb)")
_TEST_CLASS = re.compile(r"_*Test.*|.*Test(s|Case|Suite)?")
_NO_TEST = re.compile(r"\w*(fixture|property|contextmanager|abstractmethod)\b")


@dataclass(frozen=True)
class Written:
    name: str
    #: The first line of its code, which is that of its first decorator.
    line: int


class Sources:
    """All the files of a target's `tests`. `patterns` has pytest's settings for the names of tests."""

    def __init__(self, paths: Sequence[str], patterns: Mapping[str, Sequence[str]]) -> None:
        self._functions = ["test", *patterns.get("python_functions", ())]
        self._classes = patterns.get("python_classes", ())
        self._trees = {path: _parsed(path) for path in paths if path.endswith(".py")}
        self._mentions = {path: set(_mentioned(tree)) for path, tree in self._trees.items() if tree}

    def is_test_file(self, path: str) -> bool:
        """Says whether a file in a folder of tests is neither a helper nor data."""
        name = os.path.basename(path)
        if path in self._trees:
            if self._trees[path] is None and re.search(rb"\bdef test", Path(path).read_bytes()):
                return True
            return bool(_TEST_FILE.fullmatch(name) or self.tests(path))
        # A script that a test starts by its name is that test's helper.
        if any(name in mentions for mentions in self._mentions.values()):
            return False
        if fnmatchcase(name, "test*.txt"):
            with open(path, "rb") as stream:
                return b"\n>>> " in b"\n" + stream.read(1 << 20)
        return bool(_TEST_FILE.fullmatch(name))

    def tests(self, path: str) -> list[Written]:
        """Lists the tests that must run when pytest is given this file."""
        tree = self._trees.get(path)
        if tree is None:
            return []
        elsewhere = {name for other, names in self._mentions.items() if other != path for name in names}
        is_helper = not _TEST_FILE.fullmatch(os.path.basename(path))
        found: list[Written] = []
        for node in _definitions(tree):
            if isinstance(node, ast.ClassDef):
                found += self._of_class(node, path, elsewhere)
            elif not (is_helper and node.name in elsewhere):
                found += self._of_function(node, node.name)
        return found

    def _of_class(self, node: ast.ClassDef, path: str, elsewhere: set[str]) -> Iterator[Written]:
        # Another file's tests may inherit these, and then they run there.
        if node.name in elsewhere and any(
            self._subclasses(node, other) for other in self._trees if other != path
        ):
            return
        names = [node.name, *(ast.unparse(base).rpartition(".")[2] for base in node.bases)]
        is_of_tests = any(map(_TEST_CLASS.fullmatch, names)) or _matches(node.name, self._classes)
        # A model may have a method like `test_step`, and some code then uses its class.
        if not is_of_tests and (node.name in elsewhere or node.name in self._mentions[path]):
            return
        overridden = {
            inner.name for subclass in self._subclasses(node, path) for inner in _definitions(subclass)
        }
        for inner in _definitions(node):
            if isinstance(inner, ast.ClassDef):
                for test in self._of_class(inner, path, elsewhere):
                    yield Written(f"{node.name}::{test.name}", test.line)
            elif inner.name not in overridden:
                yield from self._of_function(inner, f"{node.name}::{inner.name}")

    def _subclasses(self, parent: ast.ClassDef, path: str) -> list[ast.ClassDef]:
        tree = self._trees[path]
        classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)] if tree else []
        return [node for node in classes if any(parent.name in _mentioned(base) for base in node.bases)]

    def _of_function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, name: str) -> Iterator[Written]:
        if not _matches(node.name, self._functions):
            return
        decorators = [ast.unparse(one).partition("(")[0].rpartition(".")[2] for one in node.decorator_list]
        if any(map(_NO_TEST.match, decorators)):
            return
        yield Written(name, min(one.lineno for one in (node, *node.decorator_list)))
        # A test that was indented by mistake is nested in the one before it, where nothing calls it.
        used = set(_mentioned(node))
        for inner in _definitions(node):
            if isinstance(inner, _FUNCTIONS) and inner.name not in used and _has_only_marks(inner):
                yield from self._of_function(inner, f"{name}::{inner.name}")


def _has_only_marks(node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Says whether all decorators are pytest marks. Any other one may arrange for a call."""
    return all("mark." in ast.unparse(one) for one in node.decorator_list)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """pytest takes each pattern as the start of a name, and also as a glob."""
    return any(name.startswith(pattern) or fnmatchcase(name, pattern) for pattern in patterns)


def _parsed(path: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _definitions(scope: ast.AST) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    """Gives the scope's own functions and classes, also those under an `if`, a `try` or a loop."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield node
        elif not isinstance(node, ast.expr):
            yield from _definitions(node)


def _mentioned(tree: ast.AST) -> Iterator[str]:
    """Gives each name that the code reads or imports, and the last part of each text that may be a path."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.alias):
            yield node.name
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value:
            yield from (word.rpartition("/")[2] for word in node.value.split() if "." in word)
