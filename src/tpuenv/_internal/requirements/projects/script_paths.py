"""Works out the paths that a `setup.py` opens, from its variables and its functions' arguments."""

import ast
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tpuenv._internal.requirements.projects.script_values import bound, called

MAX_CALLS = 1000
MAX_PATH = 4096
_OF_A_PATH = {"open", "read_text", "read_bytes"}
_Known = dict[str, list[str]]
"""Each variable's text. Only a function's `*parts` holds another number of texts than one."""


class _Unknown(Exception):
    pass


def opened(script: Sequence[ast.AST], wanted: Sequence[ast.AST], folder: Path) -> set[str]:
    """Gives the files that the `wanted` parts of the script open, or none if one of them isn't certain."""
    variables = {"__file__": [os.path.abspath(folder / "setup.py")]}
    paths = _Paths(script, os.path.abspath(folder), variables)
    try:
        return set(paths.opened_by(script, wanted, variables))
    except _Unknown:
        return set()


class _Paths:
    def __init__(self, script: Sequence[ast.AST], folder: str, outside: _Known) -> None:
        """`outside` has the script's own variables, which a function sees as they are when it is called."""
        self._folder = folder
        self._functions = {x.name: x for x in script if isinstance(x, ast.FunctionDef)}
        nodes = [node for statement in script for node in ast.walk(statement)]
        self._global = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        self._entered: list[str] = []
        self._outside = outside
        self._calls = 0

    def opened_by(self, block: Sequence[ast.AST], wanted: Sequence[ast.AST], known: _Known) -> Iterator[str]:
        for statement in block:
            before = dict(known)
            for name in bound(statement) if not isinstance(statement, ast.FunctionDef) else ():
                known.pop(name, None)
            if statement in wanted and not isinstance(statement, ast.FunctionDef):
                # A block may set a variable before it uses it, and an assignment sets it last.
                yield from self._opened_in(statement, before if isinstance(statement, ast.Assign) else known)
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    with suppress(_Unknown):
                        known[name] = [self._text(value, before)]

    def _opened_in(self, tree: ast.AST, known: _Known) -> Iterator[str]:
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            name = ast.unparse(call.func)
            if name in self._functions:
                yield from self._opened_by_call(self._functions[name], call, known)
            elif name in ("open", "io.open", "codecs.open") and call.args:
                yield self._relative(self._text(call.args[0], known))
            elif isinstance(call.func, ast.Attribute) and call.func.attr in _OF_A_PATH:
                yield self._relative(self._text(call.func.value, known))
            elif called(call) == "parse_requirements" and call.args:
                # pip's function takes a path, and that of `pkg_resources` takes a file that is open already.
                with suppress(_Unknown):
                    yield self._relative(self._text(call.args[0], known))

    def _opened_by_call(self, function: ast.FunctionDef, call: ast.Call, known: _Known) -> Iterator[str]:
        # A function calls itself to follow `-r`, which reading the file does too.
        if function.name in self._entered:
            return
        self._calls += 1
        if self._calls > MAX_CALLS or any(isinstance(argument, ast.Starred) for argument in call.args):
            raise _Unknown
        names = [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)]
        given = dict(zip(reversed(names), reversed(function.args.defaults), strict=False))
        given |= dict(zip(names, call.args, strict=False))
        given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        own = set(bound(function))
        inside = {name: value for name, value in self._outside.items() if name not in own}
        for name, value in given.items():
            with suppress(_Unknown):
                inside[name] = [self._text(value, known)]
        if function.args.vararg:
            with suppress(_Unknown):
                inside[function.args.vararg.arg] = self._texts(call.args[len(names) :], known)
        self._entered.append(function.name)
        yield from self.opened_by(function.body, function.body, inside)
        self._entered.pop()

    def _relative(self, path: str) -> str:
        return os.path.relpath(os.path.join(self._folder, path), self._folder)

    def _texts(self, nodes: Sequence[ast.expr], known: _Known) -> list[str]:
        found = []
        for node in nodes:
            if isinstance(node, ast.Starred) and ast.unparse(node.value) in known:
                found += known[ast.unparse(node.value)]
            else:
                found.append(self._text(node, known))
        if sum(map(len, found)) > MAX_PATH:
            raise _Unknown
        return found

    def _text(self, node: ast.expr, known: _Known) -> str:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name) if len(known.get(name, ())) == 1 and name not in self._global:
                return known[name][0]
            case ast.BinOp(left, ast.Div(), right):
                return os.path.join(*self._texts([left, right], known))
            case ast.BinOp(left, ast.Add(), right):
                return "".join(self._texts([left, right], known))
            case ast.JoinedStr(parts):
                return "".join(self._texts(parts, known))
            case ast.FormattedValue(value, -1, None):
                return self._text(value, known)
            case ast.Attribute(value, "parent"):
                return os.path.dirname(self._text(value, known))
            case ast.Call(ast.Attribute(value, "joinpath" | "resolve" | "absolute"), arguments):
                return os.path.join(self._folder, *self._texts([value, *arguments], known))
            case ast.Call(ast.Attribute(ast.Constant(), "join")):
                raise _Unknown
            case ast.Call(_, arguments) if called(node) in ("join", "Path", "str", "normpath"):
                return os.path.join("", *self._texts(arguments, known))
            case ast.Call(_, arguments) if called(node) in ("abspath", "realpath", "getcwd", "cwd"):
                return os.path.normpath(os.path.join(self._folder, *self._texts(arguments, known)))
            case ast.Call(_, [value]) if called(node) == "dirname":
                return os.path.dirname(self._text(value, known))
        raise _Unknown
