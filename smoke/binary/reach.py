"""Tell a module that the target's packages can't be imported without from an optional plug-in."""

from __future__ import annotations

import ast
import heapq
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from .installed import Distribution

# These patterns can be loose, since they only choose the sources that are worth parsing.
_IMPORT = re.compile(rb"\n[ \t]*(?:from|import) ((?:[^\n(\\]+|\\\n)*(?:\([^)]*\))?)")
_IMPORT_CALL = re.compile(rb"import_module\(([^)]*)")
_WORD = re.compile(r"\w+")
_CATCH_IMPORTS = {"ImportError", "Exception", "BaseException"}


class Reach:
    def __init__(self, distributions: Sequence[Distribution], named: Sequence[str]) -> None:
        self._distributions = distributions
        self._roots = {module for each in distributions if each.key in named for module in each.public}
        self._indexes: dict[Distribution, dict[str, list[tuple[str, str]]]] = {}
        self._parsed: dict[str, set[str]] = {}
        self._unreached: set[str] = set()

    def chain(self, module: str, owner: Distribution) -> list[str]:
        """The certain imports that lead from a named distribution to `module`; empty if there are none.

        The search runs backwards, because forwards it would parse thousands of sources in any image.
        """
        queue = [(0, [module], owner)]
        seen = {module}
        while queue:
            _, chain, owner = heapq.heappop(queue)
            if chain[0] in self._roots:
                return chain
            for importer, its_owner in self._importers(chain[0], owner):
                if importer in self._roots:
                    return [importer, *chain]
                if importer not in seen and importer not in self._unreached:
                    seen.add(importer)
                    heapq.heappush(queue, (importer.count("."), [importer, *chain], its_owner))
        self._unreached |= seen
        return []

    def mentions(self, user: Distribution, used: Distribution) -> bool:
        """Says whether `user` imports `used` anywhere. Metadata isn't enough: torch_xla omits torch."""
        return any(module.rpartition(".")[2] in self._index(user) for module in used.public)

    def _importers(self, module: str, owner: Distribution) -> Iterator[tuple[str, Distribution]]:
        users = [owner, *(each for each in self._distributions if owner.key in each.requires)]
        for user in users:
            for importer, path in self._index(user).get(module.rpartition(".")[2], ()):
                # A package's own modules run only after it has been imported.
                if not importer.startswith(f"{module}.") and module in self._imports(importer, path):
                    yield importer, user

    def _imports(self, module: str, path: str) -> set[str]:
        if path not in self._parsed:
            package = module if path.endswith("/__init__.py") else module.rpartition(".")[0]
            self._parsed[path] = certain_imports(_source(path), package)
        return self._parsed[path]

    def _index(self, distribution: Distribution) -> dict[str, list[tuple[str, str]]]:
        """For each word in an import statement, the sources that have it, outermost first."""
        if distribution not in self._indexes:
            index = self._indexes[distribution] = {}
            for source in sorted(distribution.sources(), key=lambda source: source[0].count(".")):
                text = b"\n" + _source(source[1])
                statements = b" ".join(_IMPORT.findall(text) + _IMPORT_CALL.findall(text))
                for word in set(_WORD.findall(statements.decode(errors="replace"))):
                    index.setdefault(word, []).append(source)
        return self._indexes[distribution]


def _source(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def certain_imports(source: bytes, package: str) -> set[str]:
    """Lists what importing a source always imports, with parents. `from a import b` gives `a.b`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return set()
    functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
    names = [name.split(".") for name in _imports_in(body, package, functions)]
    return {".".join(parts[:length]) for parts in names for length in range(1, len(parts) + 1)}


def _imports_in(body: list[ast.stmt], package: str, functions: dict[str, ast.FunctionDef]) -> Iterator[str]:
    """Skips imports under `if`, `with`, a loop, or a `try` that catches them, as those are optional."""
    for node in body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")
            base = above[: max(len(above) - node.level + 1, 0)] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Try) and not any(map(_catches_import_errors, node.handlers)):
            yield from _imports_in(node.body, package, functions)
        elif isinstance(node, (ast.Expr, ast.Assign)) and isinstance(node.value, ast.Call):
            yield from _imports_of_call(node.value, package, functions)
        if _may_return(node):
            return


def _imports_of_call(call: ast.Call, package: str, functions: dict[str, ast.FunctionDef]) -> Iterator[str]:
    name = ast.unparse(call.func)
    first = call.args[0] if call.args else None
    if name in ("import_module", "importlib.import_module") and isinstance(first, ast.Constant):
        # A package that imports itself is swapping in its native namesake, as cv2 does.
        yield f"{package}.{package}" if first.value == package else str(first.value)
    elif name in functions and not functions[name].decorator_list:
        # Following each function once also ends a recursion.
        yield from _imports_in(functions.pop(name).body, package, functions)


def _catches_import_errors(handler: ast.ExceptHandler) -> bool:
    # A library that fails to load raises ImportError itself, not ModuleNotFoundError.
    caught = {node.id for node in ast.walk(handler.type or handler) if isinstance(node, ast.Name)}
    catches = handler.type is None or bool(caught & _CATCH_IMPORTS)
    return catches and not isinstance(handler.body[-1], ast.Raise)


def _may_return(node: ast.AST) -> bool:
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.expr)):
        return False
    return isinstance(node, ast.Return) or any(map(_may_return, ast.iter_child_nodes(node)))
