"""Shell text as tree-sitter-bash parses it, corrected where its tree differs from the shell's."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# `words.py` reads the inside of these again, so a fault of the grammar in there does no harm.
_WITHIN_A_WORD = ("string", "expansion", "command_substitution", "arithmetic_expansion", "heredoc_body")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_ON_ONE_LINE = (
    *("command", "declaration_command", "unset_command", "variable_assignments"),
    *("redirected_statement", "file_redirect", "herestring_redirect"),
)
_CONTINUED_WORD = re.compile(rb"\\\n[^\s;&|<>)\\]")
_MAX_REPAIRS = 20


class Unreadable(Exception):
    def __init__(self, node: Node) -> None:
        self.node = node


@dataclass(frozen=True)
class Redirect:
    operator: str
    """It starts with the descriptor, if there is one, as `2>` does."""
    word: str
    """The file's name or the here-document, as it is written."""
    is_literal: bool = False


@dataclass
class Command:
    """One part of a pipeline."""

    node: Node
    redirects: list[Redirect] = field(default_factory=list)
    later_words: list[str] = field(default_factory=list)
    """The arguments that follow a redirection."""


@dataclass
class Pipeline:
    operator: str
    """`&&` or `||`, or nothing for the first of a chain."""
    commands: list[Command] = field(default_factory=list)
    is_negated: bool = False


@functools.cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def parse(text: str) -> Node:
    # The grammar joins a line that starts with a backslash to the one before, as if that were continued.
    text = re.sub(r"(?<!\\)\n\\(?=[a-z\n])", r"\n \\", text)
    source = f"{text}\n".encode(errors="replace")
    for _ in range(_MAX_REPAIRS):
        root = _parser().parse(source).root_node
        repairs = sorted(_repairs(root, source), reverse=True)
        if not repairs:
            _check(root)
            return root
        repaired = bytearray(source)
        for position, insertion in repairs:
            repaired[position:position] = insertion
        source = bytes(repaired)
    raise Unreadable(root)


def _repairs(node: Node, source: bytes) -> Iterator[tuple[int, bytes]]:
    """Gives what to insert where the grammar ends a command or a value elsewhere than the shell does."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if node.type == "variable_assignment" and _CONTINUED_WORD.match(source, node.end_byte):
            # The grammar ends a value at a continued line. In quotes, that is an empty part of the value.
            yield node.end_byte, b'"'
            yield node.end_byte + 2, b'"'
        if node.start_point[0] == node.end_point[0] or node.type in _WITHIN_A_WORD:
            continue
        waiting += node.children
        parts = [child for child in node.children if child.type != "comment"]
        # It runs a command on into the next line after `a | b | c` or `A=1 B=2`.
        for before, after in pairwise(parts) if node.type in _ON_ONE_LINE else ():
            if re.search(rb"(?<!\\)\n|#", source[before.end_byte : after.start_byte]):
                yield before.end_byte, b";"


def _check(node: Node) -> None:
    if node.is_error or node.is_missing:
        raise Unreadable(node)
    if node.has_error and node.type not in _WITHIN_A_WORD:
        for child in node.children:
            _check(child)


def statements(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if node.is_named and node.type != "comment"]


def words(nodes: Sequence[Node]) -> list[str]:
    """Gives the nodes' texts. Those that only a continued line parts, or nothing, are one word."""
    found: list[str] = []
    for before, node in zip([None, *nodes], nodes, strict=False):
        gap = node.start_byte - before.end_byte if before else 1
        is_continued = before and gap == 2 and node.start_point == (before.end_point[0] + 1, 0)
        if gap == 0 or is_continued:
            found[-1] += text_of(node)
        else:
            found.append(text_of(node))
    return found


def test_words(node: Node) -> list[str]:
    """Gives the words between a test's brackets, since the grammar ranks its operators wrongly."""

    def leaves(node: Node) -> Iterator[Node]:
        for child in node.children:
            if child.type.endswith("_expression") or child.type in ("redirected_statement", "file_redirect"):
                yield from leaves(child)
            else:
                yield child

    found: list[str] = []
    run: list[Node] = []
    for leaf in list(leaves(node))[1:-1]:
        if leaf.type in ("(", ")", "&&", "||"):
            found += [*words(run), leaf.type]
            run = []
        else:
            run.append(leaf)
    return found + words(run)


def chain(node: Node) -> list[Pipeline]:
    """Gives a statement as pipelines that `&&` and `||` join. The grammar nests these in no useful order."""
    pipelines = [Pipeline("")]
    waiting = [node]
    while waiting:
        node = waiting.pop()
        commands = pipelines[-1].commands
        if node.type in ("&&", "||"):
            pipelines.append(Pipeline(node.type))
        elif node.type == "!":
            pipelines[-1].is_negated = True
        elif node.type in ("list", "pipeline", "negated_command", "redirected_statement"):
            waiting += reversed(node.children)
        elif node.type in _REDIRECTS:
            if not commands:
                commands.append(Command(node))
            waiting += reversed(_take_redirect(node, commands[-1]))
        elif node.is_named and node.type != "comment":
            commands.append(Command(node))
            if node.type == "command":
                waiting += reversed([child for child in node.children if child.type in _REDIRECTS])
    return pipelines


def _take_redirect(node: Node, command: Command) -> list[Node]:
    """Adds the redirection to the command. Gives the rest of the line, if the grammar put that inside it."""
    start = next(index for index, child in enumerate(node.children) if not child.is_named) + 1
    operator = "".join(map(text_of, node.children[:start]))
    if node.type != "heredoc_redirect":
        word, *later = words(node.children[start:]) or [""]
        command.redirects.append(Redirect(operator, word))
        command.later_words += later
        return []
    marker, *rest = [child for child in node.children[start:] if child.type != "comment"]
    if not (re.fullmatch(r"""[\\'"]?[\w.-]+['"]?""", text_of(marker)) and rest[-1].type == "heredoc_end"):
        raise Unreadable(node)
    # The grammar's body lacks the first line's indentation, so the lines are cut from the whole node.
    skipped = max(x.end_point[0] for x in (marker, *rest) if not x.type.startswith("heredoc_") or x is marker)
    lines = text_of(node).split("\n")[skipped - node.start_point[0] + 1 : -1]
    body = "".join(f"{line.lstrip(chr(9)) if operator.endswith('-') else line}\n" for line in lines)
    command.redirects.append(Redirect("<<", body, is_literal=text_of(marker)[0] in "\\'\""))
    arguments = node.children_by_field_name("argument")
    command.later_words += words(arguments)
    return [x for x in rest if x not in arguments and x.type not in ("heredoc_body", "heredoc_end")]
