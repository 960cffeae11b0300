"""Follows a shell script without running it, and collects the steps that it would take."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tree_sitter import Node

from tpuenv._internal.requirements.commands import assignments, calls, conditions, programs, syntax, unknown
from tpuenv._internal.requirements.commands.calls import Call
from tpuenv._internal.requirements.commands.disk import Changed
from tpuenv._internal.requirements.commands.flow import Branch, Flow, Jump
from tpuenv._internal.requirements.commands.state import Status
from tpuenv._internal.requirements.commands.steps import Test
from tpuenv._internal.requirements.commands.syntax import Command, Pipeline, text_of
from tpuenv._internal.requirements.commands.words import Words
from tpuenv._internal.requirements.declared import Refusal

SHEBANG = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_SHELLS = ("bash", "sh", "dash", "zsh")
_MAY_MATTER = re.compile(r"pip|install|sync|conda|mamba|requirements|\.(sh|txt|toml)\b")
"""A script with none of these words neither installs anything nor prepares for that."""


@dataclass(frozen=True)
class Source:
    """Where a text comes from. `line` is its first line's number, if its lines have numbers there."""

    name: str
    line: int | None = None

    def of(self, node: Node) -> str:
        return self.name if self.line is None else f"{self.name}:{self.line + node.start_point[0]}"


class Shell:
    def __init__(self, flow: Flow, source: Source, input: str = "") -> None:
        self._flow, self._state = flow, flow.state
        self._source, self._input = source, input

    def script(self, script: str | Call) -> Status:
        """Follows a whole script, which `exit` ends."""

        def body() -> Status:
            try:
                return self.text(script) if isinstance(script, str) else self._call(script)
            except Jump as jump:
                if jump.kind == "exit" and jump.status is Status.FAILED:
                    self._state.stop(jump.origin, "Run with no arguments, it fails here. Give it defaults.")
                raise

        return self._flow.until(("exit", "return", "break", "continue"), body)

    def apart(self, script: str | Call) -> None:
        """Follows a script in a process of its own, whose variables and folder are then lost."""
        before = self._state.copy()
        self.script(script)
        self._state.take_back(before)
        self._state.output = ""

    def text(self, text: str) -> Status:
        origin = self._source.name
        try:
            return self._statements(syntax.parse(text).children)
        except syntax.Unreadable as error:
            origin = self._source.of(error.node)
        if programs.AN_INSTALL.search(text):
            self._state.stop(origin, "This can't be parsed as shell. Correct it, or write it more plainly.")
        else:
            self._state.not_carried(origin, "commands that can't be parsed as shell")
        return Status.LIKELY

    def _output_of(self, body: Branch) -> str:
        """Follows commands in a subshell, as in `$(...)` or before a pipe, and gives what they print."""
        before = self._state.copy()
        self._state.output = ""
        self._flow.until(("exit", "return"), body)
        output, self._state.output = self._state.output, before.output
        self._state.take_back(before)
        return output

    def _words(self, node: Node) -> Words:
        def substituted(text: str) -> str:
            inner = Shell(self._flow, Source(self._source.of(node)))
            return self._output_of(partial(inner.text, re.sub(r"^\s*<", "cat ", text))).rstrip("\n")

        return Words(self._flow, substituted)

    def _test(self, nodes: Sequence[Node]) -> Test:
        return Test(self._source.of(nodes[0]), " ".join(map(text_of, nodes)))

    def _statements(self, nodes: Sequence[Node]) -> Status:
        status = Status.OK
        for node in syntax.statements(nodes):
            status = self._chain(syntax.chain(node))
            known = {Status.OK: "0", Status.FAILED: "1"}
            self._state.variables["?"] = known.get(status, unknown.variable("status"))
        return status

    def _chain(self, pipelines: Sequence[Pipeline]) -> Status:
        status = self._pipeline(pipelines[0])
        deciding = pipelines[0]
        for pipeline in pipelines[1:]:
            follow, test = partial(self._pipeline, pipeline), self._test([x.node for x in deciding.commands])
            self._state.variables["?"] = "1" if pipeline.operator == "||" else "0"
            if pipeline.operator == "||":
                status = self._flow.choose(status, test, lambda: Status.OK, follow)
            elif status is Status.LIKELY:
                followed = follow()
                status = Status.LIKELY if followed is Status.OK else followed
            else:
                deciding = pipeline if status is Status.OK else deciding
                status = self._flow.choose(status, test, follow, lambda: Status.FAILED)
        return status

    def _pipeline(self, pipeline: Pipeline) -> Status:
        input = self._input
        for command in pipeline.commands[:-1]:
            input = self._output_of(partial(self._redirected, command, input))
        status = self._redirected(pipeline.commands[-1], input)
        opposite = {Status.OK: Status.FAILED, Status.FAILED: Status.OK}
        return opposite.get(status, Status.UNKNOWN) if pipeline.is_negated else status

    def _redirected(self, command: Command, input: str) -> Status:
        self._flow.count()
        words, origin = self._words(command.node), self._source.of(command.node)
        outputs = []
        for redirect in command.redirects:
            operator, is_document = redirect.operator, redirect.operator == "<<"
            word = redirect.word if redirect.is_literal else words.text(redirect.word, is_document)
            if operator in ("<<", "<<<"):
                input = word if is_document else word + "\n"
            elif re.fullmatch(r"<=?\d[\w.*]*", operator + word):
                self._state.stop(origin, f"The shell takes <{word[:40]} for a file. Put the bound in quotes.")
            elif operator == "<":
                input = programs.read_file(word, self._state)
            elif re.fullmatch(r"[1&]?>[>|&]?", operator):
                outputs.append(("/dev/stderr" if operator.endswith("&") else word, operator.endswith(">>")))
                if re.match(r"=?\d+\.|=\d", word):
                    self._state.note(
                        origin, f"The shell takes >{word[:40]} for a file: a bound needs quotes."
                    )
        before, self._state.output = self._state.output, ""
        status = Shell(self._flow, self._source, input)._command(command)
        for name, append in outputs:
            programs.write_file(origin, name, self._state.output, self._state, append)
        self._state.output = before + ("" if outputs else self._state.output)
        return status

    def _command(self, command: Command) -> Status:
        node = command.node
        match node.type:
            case "command":
                return self._simple(command)
            case "variable_assignment" | "variable_assignments":
                for one in [node] if node.type == "variable_assignment" else node.named_children:
                    assignments.assign(one, self._words(node), self._state)
            case "declaration_command" | "unset_command":
                assignments.declare(node, self._source.of(node), self._words(node), self._state)
            case "test_command":
                raws, has_patterns = syntax.test_words(node), node.children[0].type == "[["
                words = (
                    [self._words(node).text(x) for x in raws]
                    if has_patterns
                    else self._words(node).fields(raws)
                )
                return programs.test(words, has_patterns, self._state)
            case "if_statement":
                return self._if(node.children)
            case "case_statement":
                value = self._words(node).text(text_of(node.child_by_field_name("value")))
                return self._case(node, value, [x for x in node.children if x.type == "case_item"])
            case "for_statement" | "while_statement" | "c_style_for_statement":
                return self._flow.until(("break",), partial(self._loop, node))
            case "function_definition":
                body = Shell(self._flow, self._source)._statements
                name = text_of(node.child_by_field_name("name"))
                self._state.functions[name] = partial(body, node.children_by_field_name("body"))
            case "subshell":
                before = self._state.copy()
                status = self._flow.until(("exit",), partial(self._statements, node.children))
                self._state.take_back(before)
                return status
            case "compound_statement" | "do_group" if node.children[0].type != "((":
                return self._statements(node.children)
            case "compound_statement":
                for name in re.findall(r"[A-Za-z_]\w*", text_of(node)):
                    self._state.variables[name] = unknown.variable(name)
                return Status.UNKNOWN
        return Status.OK

    def _if(self, parts: Sequence[Node]) -> Status:
        """`parts` start at `if` or `elif`."""
        types = [part.type for part in parts]
        then = types.index("then")
        end = next((i for i, x in enumerate(types) if x in ("elif_clause", "else_clause")), len(parts))
        condition, body, rest = parts[1:then], parts[then:end], syntax.statements(parts[end:])

        def otherwise() -> Status:
            if rest and rest[0].type == "elif_clause":
                return self._if([*rest[0].children, *rest[1:]])
            return self._statements(rest[0].children if rest else ())

        status, test = self._statements(condition), self._test(syntax.statements(condition))
        self._mention(status, test, body, rest)
        return self._flow.choose(status, test, partial(self._statements, body), otherwise)

    def _case(self, node: Node, value: str, items: Sequence[Node]) -> Status:
        if not items:
            return Status.OK
        end = [child.type for child in items[0].children].index(")")
        raws = syntax.words([x for x in items[0].children[:end] if x.type not in ("(", "|")])
        status = Status.of(
            conditions.any_of([conditions.matches(value, self._words(node).text(x)) for x in raws])
        )
        test = Test(self._source.of(node), f"case {text_of(node.child_by_field_name('value'))}")
        body, rest = items[0].children[end:], partial(self._case, node, value, items[1:])
        self._mention(status, test, body, items[1:])

        def matched() -> Status:
            if body[-1].type in (";&", ";;&"):
                raise syntax.Unreadable(body[-1])
            return self._statements(body)

        return self._flow.choose(status, test, matched, rest)

    def _mention(self, status: Status, test: Test, then: Sequence[Node], otherwise: Sequence[Node]) -> None:
        """Tells of a branch that isn't taken, since the user may be in the habit of choosing that one."""
        left_out = {Status.OK: otherwise, Status.FAILED: then}.get(status, ())
        if any(programs.AN_INSTALL.search(text_of(node)) for node in left_out):
            self._state.note(
                test.origin, f"With the file's own values, `{test.brief}` leaves an install out."
            )

    def _loop(self, node: Node) -> Status:
        body = partial(self._flow.until, ("continue",), partial(self._statements, node.children[-1:]))
        test = Test(self._source.of(node), text_of(node).partition("\n")[0].partition(";")[0])
        if node.type == "for_statement":
            name = text_of(node.child_by_field_name("variable"))
            raws = syntax.words(node.children_by_field_name("value")) or ['"$@"']
            for value in self._words(node).fields(raws):
                self._flow.count()
                self._state.assign(name, value)
                body()
            return Status.OK
        while True:
            status = Status.UNKNOWN
            if node.type == "while_statement":
                status = self._statements(node.children_by_field_name("condition"))
            if status not in (Status.OK, Status.FAILED):
                return self._flow.choose(status, test, body, lambda: Status.OK)
            if (status is Status.OK) == (node.children[0].type == "until"):
                return Status.OK
            before = self._state.variables.copy()
            body()
            # Another round with the same variables would do nothing new.
            if self._state.variables == before:
                return Status.OK

    def _simple(self, command: Command) -> Status:
        node = command.node
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        words = self._words(node).fields([*syntax.words(parts), *command.later_words])
        assigned = [text_of(x).partition("=") for x in node.children if x.type == "variable_assignment"]
        variables = {name: self._words(node).text(raw) for name, _, raw in assigned}
        if not words:
            return Status.OK
        return self._call(Call(self._source.of(node), tuple(words), variables, self._input))

    def _call(self, call: Call) -> Status:
        if function := self._state.functions.get(call.words[0]):
            outer = self._state.enter_function(call.arguments)
            status = self._flow.until(("return",), function)
            self._state.leave_function(outer)
            return status
        call = calls.unwrapped(call)
        match call.program, *call.arguments:
            case ["exit" | "return" | "break" | "continue" as kind, *code]:
                word = [*code, self._state.variables.get("?", "0")][0]
                is_failure = None if unknown.is_in(str(word)) else word != "0"
                raise Jump(kind, Status.of(conditions.negated(is_failure)), call.origin)
            case ["eval", *words] if not unknown.starts("".join(words)):
                return Shell(self._flow, Source(call.origin)).text(" ".join(words))
            case ["source" | ".", path, *_] if path.endswith("/bin/activate"):
                self._state.variables["VIRTUAL_ENV"] = self._state.path(path.removesuffix("/bin/activate"))
                self._state.exported.add("VIRTUAL_ENV")
                return Status.OK
            case ["source" | ".", path, *_] if script := self._script_at(path, call):
                self._state.variables["BASH_SOURCE"] = self._state.path(path)
                return self._flow.until(("return",), partial(Shell(self._flow, script[0]).text, script[1]))
        return self._child(call) or programs.run(call, self._state)

    def _script_at(self, named: str, call: Call) -> tuple[Source, str] | None:
        found, text = self._state.disk.find(self._state.path(named)), programs.read_file(named, self._state)
        if isinstance(found, Changed) and found.is_folder and named.endswith(".sh"):
            reason = f"The script may install packages, and is known only once {found.origin} has run."
            self._state.steps.append(Refusal(call.origin, unknown.shown(named.rpartition("/")[2]), reason))
        # `.env` is for one machine, and often holds its secrets.
        if unknown.starts(text) or named.endswith(".env"):
            return None
        return Source(unknown.shown(named) if isinstance(found, str) else str(found), 1), text

    def _child(self, call: Call) -> Status | None:
        """Follows a call of another script, or of a shell. Gives None for any other call."""
        words = list(call.words)
        if call.program in _SHELLS:
            options = re.match(r"( (?:[-+]\w*o \w+|-\S*))*", " " + " ".join(words[1:]))
            skipped = options[0].split() if options else []
            words = words[1 + len(skipped) :]
            if any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in skipped) and words:
                script: tuple[Source, str] | None = (Source(call.origin), words.pop(0))
            elif words and "-s" not in skipped:
                script = self._script_at(words[0], call)
            else:
                script = None if unknown.starts(call.input) else (Source(call.origin), call.input)
        else:
            script = self._script_at(words[0], call) if "/" in words[0] else None
            if script and not (words[0].endswith(".sh") or SHEBANG.match(script[1])):
                return None
        if not (script and _MAY_MATTER.search(script[1])):
            return None
        before, name = self._state.copy(), self._state.path([*words, "sh"][0])
        self._state.variables = {**before.environment(), **call.variables, "@": tuple(words[1:])}
        self._state.variables |= {"0": name, "BASH_SOURCE": name, "PWD": before.folder}
        self._state.exported |= set(call.variables)
        self._state.functions = {}
        status = Shell(self._flow, script[0]).script(script[1])
        self._state.take_back(before)
        return status
