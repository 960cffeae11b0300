"""What a notebook installs when its cells run from the top, with magics or from Python."""

import ast
import re
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from tpuenv._internal.requirements.commands import applying, programs, python_values, script, unknown, words
from tpuenv._internal.requirements.commands.calls import Call
from tpuenv._internal.requirements.commands.flow import Flow, Jump
from tpuenv._internal.requirements.commands.shell import Shell, Source
from tpuenv._internal.requirements.commands.state import Status
from tpuenv._internal.requirements.commands.steps import Remark, Test
from tpuenv._internal.requirements.declared import Dependencies

_CELL_MAGIC = re.compile(r"(?s)(?:[ \t]*(?:#[^\n]*)?\n)*[ \t]*%%(\w+)([^\n]*)\n?(.*)")
# IPython takes a bare `pip` or `cd` for the magic of that name.
_LINE_MAGIC = re.compile(
    r"(?m)^([ \t]*(?:\w+ *= *(?=[!%]))?)"
    r"((?:![^=\n]|%[A-Za-z]|(?:pip3?|conda|mamba|cd|ls) +[\w./~-](?<! i)|pip3? +i)(?:.*\\\n)*.*|[\w.]+\?+$)"
)
_MAGIC = "_ipython_magic_"
_MAY_NOT_RUN = (
    *(ast.BoolOp, ast.IfExp, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
    *(ast.Match, ast.AsyncFunctionDef, ast.AsyncFor),
)
_STARTS_A_PROGRAM = re.compile(
    r"(subprocess\.|sp\.)?(run|call|check_call|check_output|Popen|getoutput|getstatusoutput)"
    r"|os\.(system|popen)|get_ipython\(\)\.(system|getoutput)"
)


class _Cell:
    def __init__(self, flow: Flow, origin: str) -> None:
        self._flow, self._state, self._origin = flow, flow.state, origin
        self._shell = Shell(flow, Source(origin))
        self._magics: list[str] = []

    def run(self, text: str) -> None:
        found = _CELL_MAGIC.fullmatch(text)
        match [found[1], *self._expanded(found[2]).split()] if found else []:
            case []:
                self._python(text)
            case ["bash" | "sh" | "shell", *_] | ["script", "bash" | "sh", *_] if found:
                self._shell.apart(found[3])
            case ["writefile" | "file", *options, name] if found:
                body = found[3].removesuffix("\n") + "\n"
                programs.write_file(self._origin, name.strip("'\""), body, self._state, bool(options))
            case ["capture" | "time", *_] if found:
                self.run(found[3])
            case ["script", "false" | "true" | "echo", *_]:
                # This is the usual way to turn a cell off.
                pass
            case [name, *_]:
                programs.refuse_install(self._origin, text, f"%%{name}", self._state)

    def _python(self, text: str) -> None:
        def as_call(found: re.Match[str]) -> str:
            self._magics.append(found[2].replace("\\\n", " "))
            return f"{found[1]}{_MAGIC}({len(self._magics) - 1})"

        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                body = ast.parse(_LINE_MAGIC.sub(as_call, textwrap.dedent(text))).body
        except (SyntaxError, ValueError, MemoryError):
            if programs.AN_INSTALL.search(re.sub(r"(?m)^\s*#.*", "", text)):
                self._state.stop(self._origin, "It isn't valid Python. Give its install a cell of its own.")
        else:
            self._flow.until(("exit", "return", "break", "continue"), partial(self._block, body))

    def _block(self, statements: Sequence[ast.stmt]) -> Status:
        for statement in statements:
            self._statement(statement)
        return Status.OK

    def _maybe(self, text: str, then: Sequence[ast.stmt], otherwise: Sequence[ast.stmt] = ()) -> None:
        test = Test(self._origin, text)
        self._flow.choose(Status.UNKNOWN, test, partial(self._block, then), partial(self._block, otherwise))

    def _statement(self, node: ast.stmt) -> None:
        variables = self._state.python
        match node:
            case ast.If(test, body, otherwise) if (
                answer := python_values.truth(test, variables)
            ) is not None:
                self._block(body if answer else otherwise)
            case ast.If(test, body, otherwise) | ast.While(test, body, otherwise):
                self._maybe(ast.unparse(test), body, otherwise)
            case ast.For(ast.Name(name), listed, body) if self._has_effect(node) and isinstance(
                values := python_values.of(listed, variables), list
            ):
                self._flow.until(("break",), partial(self._loop, name, values, body))
            case ast.For(body=body) | ast.FunctionDef(body=body) | ast.ClassDef(body=body):
                self._forget(node)
                if self._has_effect(node):
                    # A function's own names and jumps don't reach the rest of the cell.
                    first_line = ast.unparse(node).partition("\n")[0].removesuffix(":")
                    self._flow.until(("return", "break", "continue"), partial(self._unsure, first_line, body))
                    self._forget(node)
            case ast.Try(body, handlers, otherwise, last):
                self._block(body)
                # An install that is tried succeeds. Any other code may fail.
                for handler in () if self._has_effect(ast.Module(body, [])) else handlers:
                    self._maybe(f"try: {'; '.join(map(ast.unparse, body))}", handler.body)
                self._block([*otherwise, *last])
            case ast.With(body=body):
                self._block(body)
            case ast.Break() | ast.Continue():
                raise Jump("break" if isinstance(node, ast.Break) else "continue", Status.OK, self._origin)
            case _ if any(self._has_effect(one) for one in ast.walk(node) if isinstance(one, _MAY_NOT_RUN)):
                doubt = Test(self._origin, ast.unparse(node))
                self._flow.choose(Status.UNKNOWN, doubt, partial(self._simple, node), lambda: Status.OK)
            case _:
                self._simple(node)

    def _unsure(self, text: str, body: Sequence[ast.stmt]) -> Status:
        self._maybe(text, body)
        return Status.OK

    def _loop(self, name: str, values: Sequence[object], body: Sequence[ast.stmt]) -> Status:
        for value in values:
            self._flow.count()
            self._state.python[name] = value
            self._flow.until(("continue",), partial(self._block, body))
        return Status.OK

    def _has_effect(self, node: ast.AST) -> bool:
        names = (ast.unparse(one.func) for one in ast.walk(node) if isinstance(one, ast.Call))
        return any(name == _MAGIC or _STARTS_A_PROGRAM.fullmatch(name) for name in names)

    def _forget(self, node: ast.AST) -> None:
        """Marks each name that the code may change as unknown."""
        for one in ast.walk(node):
            match one:
                case ast.Name(name, ast.Store()) | ast.arg(name):
                    self._state.python[name] = unknown.variable(name)
                case ast.Call(ast.Attribute(ast.Name(name))) | ast.Subscript(ast.Name(name), ctx=ast.Store()):
                    if isinstance(self._state.python.get(name), list):
                        self._state.python[name] = unknown.variable(name)

    def _simple(self, node: ast.stmt) -> Status:
        for call in (one for one in ast.walk(node) if isinstance(one, ast.Call)):
            self._call(call)
        value = python_values.of(node.value, self._state.python) if isinstance(node, ast.Assign) else None
        self._forget(node)
        match node:
            case ast.Assign([ast.Name(name)]) if not unknown.is_output_in(str(value)):
                self._state.python[name] = value
            case ast.Assign([ast.Name(name)]) if isinstance(value, list):
                self._state.python[name] = value
            case ast.Assign([ast.Subscript(table, ast.Constant(str(name)))]) if (
                ast.unparse(table) == "os.environ"
            ):
                self._export(name, str(value))
        return Status.OK

    def _export(self, name: str, value: str) -> None:
        self._state.assign(name, value)
        programs.export(self._origin, name, self._state)

    def _call(self, node: ast.Call) -> None:
        name = ast.unparse(node.func)
        arguments = [*node.args, *(one.value for one in node.keywords if one.arg in ("args", "cmd"))]
        values = [python_values.of(one, self._state.python) for one in arguments]
        match name, *values:
            case [_, int(index)] if name == _MAGIC and index < len(self._magics):
                self._magic(self._magics[index])
            case ["get_ipython().run_line_magic" | "get_ipython().magic", *parts]:
                self._magic("%" + " ".join(map(str, parts)))
            case ["os.chdir", str(folder)]:
                self._state.change_folder(folder)
            case ["pip.main" | "pip._internal.main", list(arguments)]:
                self._shell.apart(Call(self._origin, ("pip", *map(str, arguments))))
            case [_, str() | list() as command, *_] if _STARTS_A_PROGRAM.fullmatch(name) and command:
                self._start(node, command)
            case _ if not re.search(r"(?i)print|warn|error|exception|log|info|markdown|html", name):
                programs.refuse_install(self._origin, " ".join(map(str, values)), name, self._state)

    def _start(self, node: ast.Call, command: str | list[object]) -> None:
        before = self._state.folder
        for keyword in node.keywords:
            if keyword.arg == "cwd":
                self._state.change_folder(str(python_values.of(keyword.value, self._state.python)))
        self._shell.apart(
            command if isinstance(command, str) else Call(self._origin, tuple(map(str, command)))
        )
        self._state.change_folder(before)

    def _magic(self, line: str) -> None:
        line = self._expanded(line)
        if line.startswith("!"):
            self._shell.apart(line.lstrip("!"))
            return
        name, _, rest = line.removeprefix("%").partition(" ")
        if name in ("pip", "pip3", "uv", "conda", "mamba", "micromamba"):
            self._shell.apart(f"{name} {rest}")
        elif name in ("cd", "pushd", "popd"):
            self._shell.text(f"{name} {rest.removeprefix('-q ')}")
        elif name in ("env", "set_env") and (assigned := re.fullmatch(r"\s*(\w+)[= ](.*)", rest)):
            self._export(assigned[1], assigned[2].strip())
        elif name in ("sx", "system", "shell"):
            self._shell.apart(rest)
        elif name == "time":
            self._python(rest)
        elif name == "run":
            self._state.not_carried(self._origin, "what %run starts")

    def _expanded(self, line: str) -> str:
        """IPython puts a Python value in for `{EXPRESSION}` and `$NAME`, before the shell sees the line."""

        def value(found: re.Match[str]) -> str:
            name = found[1] or found[2]
            try:
                node = ast.parse(name.strip(), mode="eval").body
            except (SyntaxError, ValueError):
                return found[0]
            is_the_shells = found[0].startswith("$") or line[found.start() - 1] == "$"
            if is_the_shells and name not in self._state.python:
                return found[0]
            text = str(python_values.of(node, self._state.python))
            return words.concealed(name, text, line[: found.start()], line[found.end() :])

        return re.sub(r"\{([^{}\n]{1,200})\}|\$([A-Za-z_]\w*)", value, line)


def read(
    path: Path, cells: Mapping[int, str], declared: Dependencies, read_folders: Callable[[], None]
) -> bool:
    """Says whether any cell installs something."""
    flow = script.start(path.parent, path, declared)
    with applying.limited(path):
        for number, text in cells.items():
            _Cell(flow, f"{path}, cell {number}").run(text)
    if all(isinstance(step, Remark) and step.kind != "stop" for step in flow.state.steps):
        return False
    declared.opening(path)
    applying.apply(flow.state.steps, declared, read_folders)
    return True
