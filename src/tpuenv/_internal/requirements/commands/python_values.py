"""The values of the simplest Python expressions. Any other gives a text that is marked as unknown."""

import ast
from collections.abc import Mapping
from typing import TypeVar

from tpuenv._internal.requirements.commands import conditions, unknown, words
from tpuenv._internal.requirements.commands.state import TooLong

_Sized = TypeVar("_Sized", str, list[object])
_OF_THE_MACHINE = {"sys.executable": "python", "sys.platform": "linux", "platform.system()": "Linux"}


def is_known(value: object) -> bool:
    if isinstance(value, list):
        return all(map(is_known, value))
    return not (isinstance(value, str) and unknown.is_in(value))


def of(node: ast.expr, variables: Mapping[str, object]) -> object:
    match node:
        case ast.Constant(constant):
            return constant
        case ast.Name(name):
            value = variables.get(name, unknown.variable(name))
            return words.concealed(name, value, "", "") if isinstance(value, str) else value
        case ast.List(items) | ast.Tuple(items):
            return _bounded([value for item in items for value in _unpacked(item, variables)])
        case ast.JoinedStr(parts):
            text = ""
            for part in parts:
                text = _bounded(text + _formatted(part, text, variables))
            return text
        case ast.BinOp(left, ast.Add(), right):
            ours, theirs = of(left, variables), of(right, variables)
            if isinstance(ours, str) and isinstance(theirs, str):
                return _bounded(ours + theirs)
            if isinstance(ours, list) and (isinstance(theirs, list) or not is_known(theirs)):
                return _bounded(ours + (theirs if isinstance(theirs, list) else [theirs]))
        case ast.Call(ast.Attribute(whole, "split"), [], []) | ast.Call(
            ast.Attribute(ast.Name("shlex"), "split"), [whole]
        ):
            if isinstance(value := of(whole, variables), str) and not {*"'\""} & {*value}:
                return value.split()
        case ast.Call(ast.Attribute(ast.Constant(str(joiner)), "join"), [listed], []):
            if isinstance(value := of(listed, variables), list):
                return _bounded(joiner[:10].join(map(str, value)))
        case ast.IfExp(test, then, otherwise) if (answer := truth(test, variables)) is not None:
            return of(then if answer else otherwise, variables)
        case ast.Compare() | ast.UnaryOp(ast.Not()) if (answer := truth(node, variables)) is not None:
            return answer
    return _OF_THE_MACHINE.get(ast.unparse(node), unknown.output("python"))


def _bounded(value: _Sized) -> _Sized:
    if len(str(value)) > words.MAX_LENGTH:
        raise TooLong
    return value


def _unpacked(item: ast.expr, variables: Mapping[str, object]) -> list[object]:
    if not isinstance(item, ast.Starred):
        return [of(item, variables)]
    value = of(item.value, variables)
    return value if isinstance(value, list) else [unknown.output("python")]


def _formatted(part: ast.expr, before: str, variables: Mapping[str, object]) -> str:
    if not isinstance(part, ast.FormattedValue):
        return str(of(part, variables))
    if part.format_spec or part.conversion != -1:
        return unknown.output("python")
    return words.concealed(ast.unparse(part.value), str(of(part.value, variables)), before, "")


def truth(node: ast.expr, variables: Mapping[str, object]) -> bool | None:
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return conditions.negated(truth(operand, variables))
        case ast.BoolOp(operator, operands):
            combine = conditions.all_of if isinstance(operator, ast.And) else conditions.any_of
            return combine([truth(operand, variables) for operand in operands])
        case ast.Compare(left, [operator], [right]):
            ours, theirs = of(left, variables), of(right, variables)
            if is_known([ours, theirs]) and isinstance(operator, ast.Eq | ast.NotEq):
                return (ours == theirs) == isinstance(operator, ast.Eq)
            if (
                is_known([ours, theirs])
                and isinstance(operator, ast.In | ast.NotIn)
                and isinstance(theirs, list)
            ):
                return (ours in theirs) == isinstance(operator, ast.In)
            return None
        case ast.Compare():
            return None
    value = of(node, variables)
    return bool(value) if is_known(value) else None
