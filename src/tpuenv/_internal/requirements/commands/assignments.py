"""The shell's assignments, and `export`, `local`, `declare` and `unset`."""

from tree_sitter import Node

from tpuenv._internal.requirements.commands import programs, syntax, unknown
from tpuenv._internal.requirements.commands.state import State
from tpuenv._internal.requirements.commands.syntax import text_of
from tpuenv._internal.requirements.commands.words import Words


def assign(node: Node, words: Words, state: State) -> None:
    name, _, raw = text_of(node).partition("=")
    is_added, name = name.endswith("+"), name.removesuffix("+")
    kept = state.variables.get(name) if is_added else None
    value = node.child_by_field_name("value")
    if "[" in name:
        name = name.partition("[")[0]
        state.variables[name] = unknown.variable(name)
    elif value and value.type == "array":
        start = (kept,) if isinstance(kept, str) else kept or ()
        state.assign(name, (*start, *words.fields(syntax.words(syntax.statements(value.children)))))
    else:
        state.assign(name, f"{kept or ''}{words.text(raw)}")


def declare(node: Node, origin: str, words: Words, state: State) -> None:
    keyword, *rest = node.children
    assignments = [one for one in rest if one.type == "variable_assignment"]
    # `export "$KEY"="$VALUE"` is an assignment only once its variables are put in.
    fields = words.fields(syntax.words([one for one in rest if one not in assignments]))
    others = [field.partition("=") for field in fields if not field.startswith("-")]
    names = [text_of(one.child_by_field_name("name")) for one in assignments]
    names += [name for name, _, _ in others]
    if keyword.type == "local":
        state.make_local(names)
    for one in assignments:
        assign(one, words, state)
    for name, equals, value in others:
        if unknown.is_in(name):
            state.forget_variables()
        elif equals or keyword.type in ("unset", "local"):
            state.assign(name, value if equals else None)
    if keyword.type == "export" or "-x" in fields:
        for name in names:
            programs.export(origin, unknown.shown(name), state)
