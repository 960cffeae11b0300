"""Lists a release's names from its source, for packages whose old runtimes are on no index to import."""

import ast
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.util import resolve_name


@dataclass
class Module:
    names: set[str] = field(default_factory=set)
    stars: list[str] = field(default_factory=list)
    exported: list[str] | None = None


def _statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Gives the statements that may run at import: every branch but those for the type checker."""
    for node in body:
        if isinstance(node, ast.If):
            test = ast.unparse(node.test)
            checker_only = test.endswith("TYPE_CHECKING") and not test.startswith("not ")
            if not checker_only:
                yield from _statements(node.body)
            yield from _statements(node.orelse)
        elif isinstance(node, ast.Try):
            handled = (line for handler in node.handlers for line in handler.body)
            yield from _statements([*node.body, *handled, *node.orelse, *node.finalbody])
        elif isinstance(node, ast.With):
            yield from _statements(node.body)
        else:
            yield node


def _bound(targets: Iterable[ast.expr]) -> set[str]:
    nodes = (node for target in targets for node in ast.walk(target))
    return {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}


def _deprecated(table: ast.Dict) -> Iterator[str]:
    """jax serves these through `__getattr__`; an entry whose value is None only explains a removal."""
    for key, entry in zip(table.keys, table.values, strict=True):
        gone = isinstance(entry, ast.Tuple) and ast.unparse(entry.elts[-1]) == "None"
        if isinstance(key, ast.Constant) and not gone:
            yield str(key.value)


@cache
def parse(source: bytes) -> Module:
    found = Module()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        body = ast.parse(source).body
    for node in _statements(body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found.names.add(node.name)
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            found.stars.append("." * node.level + (node.module or ""))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            found.names |= {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.Delete):
            found.names -= _bound(node.targets)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            bound = _bound(node.targets if isinstance(node, ast.Assign) else [node.target])
            found.names |= bound
            if "_deprecations" in bound and isinstance(node.value, ast.Dict):
                found.names |= set(_deprecated(node.value))
            elif "__all__" in bound and isinstance(node.value, ast.List | ast.Tuple):
                found.exported = [str(x.value) for x in node.value.elts if isinstance(x, ast.Constant)]
    return found


def names(sources: Mapping[str, bytes]) -> dict[str, set[str]]:
    """Gives each module's public names. `sources` has the `.py` files by their paths in the wheel."""
    paths = {path.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path for path in sources}

    def of(module: str, importers: tuple[str, ...] = ()) -> set[str]:
        if module not in paths or module in importers:
            return set()
        own = parse(sources[paths[module]])
        if importers and own.exported is not None:
            return set(own.exported)
        package = paths[module].rpartition("/")[0].replace("/", ".")
        starred = (of(resolve_name(star, package), (*importers, module)) for star in own.stars)
        return {name for name in own.names.union(*starred) if not name.startswith("_")}

    folders = {module.rsplit(".", depth)[0] for module in paths for depth in range(module.count(".") + 1)}
    return {module: set() if "._" in module else of(module) for module in folders}
