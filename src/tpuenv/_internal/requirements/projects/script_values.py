"""The arguments that a `setup.py` gives to `setup()`, as far as they are certain without running it."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

MAX_ITEMS = 100_000
# These keep nothing of their arguments.
_READING = {"len", "print", "join", "format", "keys", "count", "index", "setup"}
# These change nothing, and their result may share a part with their arguments.
_HARMLESS = _READING | {
    *("sorted", "list", "tuple", "set", "dict", "sum", "chain", "from_iterable", "values", "items", "get"),
    *("copy", "strip", "split", "startswith"),
}


@dataclass(frozen=True)
class Computed:
    """A value that only running the script would give."""

    node: ast.expr
    shares: list[Any] = field(default_factory=list, compare=False)
    """The known values that it may hold, and that a change to it may therefore reach."""


class _Unknown(Exception):
    pass


def called(node: ast.AST) -> str:
    """Names the function or the method, if the node is a call."""
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "id", "") or getattr(function, "attr", ""))


def _containers(value: Any) -> dict[int, Any]:
    """Finds the lists and dictionaries that a value is or holds, by their identity."""
    found: dict[int, Any] = {}
    pending = [value]
    while pending:
        one = pending.pop()
        if isinstance(one, Computed):
            pending.append(one.shares)
        elif isinstance(one, list | dict) and id(one) not in found:
            found[id(one)] = one
            pending += one.values() if isinstance(one, dict) else one
    return found


def _exposed(tree: ast.AST) -> Iterator[str]:
    """Names the variables whose values the code may change, or hand to something that may."""
    only_read: list[ast.AST] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and called(node) in _READING:
            only_read += [*node.args, *(x.value for x in node.keywords), getattr(node.func, "value", node)]
        elif isinstance(node, ast.BinOp | ast.Compare | ast.FormattedValue | ast.Starred):
            only_read += ast.iter_child_nodes(node)
    safe = set(map(id, only_read))
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and id(node) in safe:
            safe.add(id(node.value))
        elif isinstance(node, ast.Name) and id(node) not in safe:
            yield node.id


def _is_harmless(node: ast.expr) -> bool:
    parts = list(ast.walk(node))
    calls = {called(part) for part in parts if isinstance(part, ast.Call)}
    return calls <= _HARMLESS and not any(isinstance(part, ast.NamedExpr) for part in parts)


def bound(tree: ast.AST) -> Iterator[str]:
    """Names the variables that the code may give another value."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name


class Script:
    """Follows plain assignments up to the call. A value that anything else could change is forgotten."""

    def __init__(self, module: ast.Module, call: ast.Call) -> None:
        self._names: dict[str, Any] = {}
        self._changed: dict[int, Any] = {}
        self._call = call
        # A function may be called from anywhere, so what it can change is never known.
        kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
        functions = [x for x in ast.walk(module) if isinstance(x, kinds) and not self._has_call(x)]
        self._shared = {name for function in functions for name in _exposed(function)}
        self._global = {name for x in ast.walk(module) if isinstance(x, ast.Global) for name in x.names}
        self._run(module.body)

    def arguments(self) -> dict[str, Any]:
        """Gives each keyword's value, which may be or hold a `Computed`. Unknown keywords are under `**`."""
        for keyword in self._call.keywords:
            self._computed(keyword.value)
        found: dict[str, Any] = {}
        for keyword in self._call.keywords:
            value = self._value_or_computed(keyword.value)
            if keyword.arg or not isinstance(value, dict):
                found[keyword.arg or "**"] = value
            else:
                found |= value
        return found

    def _has_call(self, tree: ast.AST) -> bool:
        return any(node is self._call for node in ast.walk(tree))

    def _run(self, block: list[ast.stmt]) -> None:
        for statement in block:
            if self._has_call(statement):
                self._enter(statement)
                return
            try:
                self._follow(statement)
            except (_Unknown, TypeError, LookupError):
                self._forget(statement)

    def _enter(self, statement: ast.stmt) -> None:
        """Goes into the block that has the call, such as that of `if __name__ == "__main__"`."""
        block = getattr(statement, "body", [])
        if isinstance(statement, ast.If | ast.With | ast.Try | ast.FunctionDef) and any(
            map(self._has_call, block)
        ):
            for part in ast.iter_child_nodes(statement):
                if not isinstance(part, ast.stmt | ast.ExceptHandler):
                    self._forget(part)
            self._run(block)
        elif block:
            self._forget(statement)

    def _follow(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            value = self._value(statement.value)
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                self._assign(target, value)
        elif isinstance(statement, ast.AugAssign) and isinstance(statement.op, ast.Add):
            before = self._value(statement.target)
            total = _sum(before, self._value(statement.value))
            # A list grows in place, so that its other names see the change.
            if isinstance(before, list):
                before[:] = total
            else:
                self._assign(statement.target, total)
        else:
            raise _Unknown

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Subscript):
            self._value(target.value)[self._value(target.slice)] = value
        elif not isinstance(target, ast.Name) or target.id in self._global:
            raise _Unknown
        else:
            self._names[target.id] = value
        for name in self._shared & self._names.keys():
            self._changed |= _containers(self._names[name])

    def _expose(self, tree: ast.AST) -> None:
        """Gives up on each list and dictionary that the code may change."""
        for name in self._names.keys() & set(_exposed(tree)):
            self._changed |= _containers(self._names[name])
        # A sum is a new list, but the lists in it are the old ones.
        sums = [node for node in ast.walk(tree) if isinstance(node, ast.BinOp | ast.Starred)]
        for name in {x.id for node in sums for x in ast.iter_child_nodes(node) if isinstance(x, ast.Name)}:
            value = self._names.get(name)
            self._changed |= {key: x for key, x in _containers(value).items() if x is not value}

    def _computed(self, node: ast.expr) -> Computed:
        if not _is_harmless(node):
            self._forget(node)
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        return Computed(node, [self._names[name] for name in names & self._names.keys()])

    def _forget(self, tree: ast.AST) -> None:
        # One variable, or one entry of a dictionary, may be computed while the others stay known.
        if isinstance(tree, ast.Assign) and len(tree.targets) == 1:
            with suppress(_Unknown, TypeError, LookupError):
                target = tree.targets[0]
                if not isinstance(target, ast.Subscript) or isinstance(self._value(target.value), dict):
                    self._assign(target, self._computed(tree.value))
                    return
        self._expose(tree)
        for name in bound(tree):
            self._names.pop(name, None)

    def _value_or_computed(self, node: ast.expr) -> Any:
        try:
            value = self._value(node)
        except (_Unknown, TypeError, LookupError):
            return self._computed(node)
        if isinstance(value, dict):
            for key, one in value.items():
                if _containers(one).keys() & self._changed.keys():
                    value[key] = Computed(ast.Constant(None), [one])
        elif _containers(value).keys() & self._changed.keys():
            return Computed(node, [value])
        return value

    def _value(self, node: ast.expr) -> Any:
        value = self._evaluated(node)
        if id(value) in self._changed or isinstance(value, Computed):
            raise _Unknown
        return value

    def _evaluated(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self._names[node.id]
        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            items: list[Any] = []
            for item in node.elts:
                items = _sum(
                    items, self._value(item.value) if isinstance(item, ast.Starred) else [self._value(item)]
                )
            return items
        if isinstance(node, ast.Dict):
            return self._dictionary([x and self._value(x) for x in node.keys], node.values)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
            return self._dictionary([x.arg for x in node.keywords], [x.value for x in node.keywords])
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return _sum(self._value(node.left), self._value(node.right))
        if isinstance(node, ast.Subscript):
            return self._value(node.value)[self._value(node.slice)]
        if isinstance(node, ast.JoinedStr):
            return _sum("", "".join(map(self._value, node.values)))
        if isinstance(node, ast.FormattedValue) and node.conversion == -1 and not node.format_spec:
            return self._value(node.value)
        raise _Unknown

    def _dictionary(self, keys: list[Any], values: list[ast.expr]) -> dict[Any, Any]:
        """A key of None stands for `**`."""
        found: dict[Any, Any] = {}
        for key, value in zip(keys, values, strict=True):
            found |= self._value(value) if key is None else {key: self._value_or_computed(value)}
        return found


def _sum(left: Any, right: Any) -> Any:
    if len(left) + len(right) > MAX_ITEMS:
        raise _Unknown
    return left + right
