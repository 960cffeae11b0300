"""An installer's command line, split by the installer's own table of options. `ci/options.py` makes those."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from tpuenv._internal.requirements.declared import public
from tpuenv._internal.utils import places
from tpuenv.errors import InputError

ARGUMENT = ""
"""The name under which the words that aren't options are listed."""


class Table(msgspec.Struct):
    """Each of these maps a spelling to the option's main name."""

    flags: dict[str, str]
    values: dict[str, str]
    variables: dict[str, str]


@dataclass(frozen=True)
class Options:
    given: tuple[tuple[str, str], ...]
    """The name and the value of each option and argument, in order."""

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.given if name in names]

    def last(self, *names: str) -> str:
        return ["", *self.values(*names)][-1]

    def has(self, *names: str) -> bool:
        return bool(self.values(*names))


@functools.cache
def tables() -> dict[str, Table]:
    return msgspec.json.decode((places.DATA / "options.json").read_bytes(), type=dict[str, Table])


def parse(command: str, words: Sequence[str]) -> Options:
    """`command` names the table, like `uv pip install`. An option that it lacks is an error."""
    table, given = tables()[command], []
    waiting = list(reversed(words))
    while waiting:
        word = waiting.pop()
        if word == "--":
            given += [(ARGUMENT, rest) for rest in reversed(waiting)]
            break
        if not word.startswith("-"):
            given.append((ARGUMENT, word))
            continue
        if word.startswith("--"):
            spelling, equals, value = word.partition("=")
            spelling = _in_full(command, spelling)
        else:
            spelling, value = word[:2], word[2:]
            equals = "=" if value else ""
            # pip alone takes the `=` of `-i=x` as a part of the value.
            if value.startswith("=") and not command.startswith("pip"):
                value = value[1:]
            elif spelling in table.flags and value:
                # `-qr` is `-q -r`, and apt's `-q2` is a level.
                waiting += [] if value.isdigit() else [f"-{value}"]
                value = ""
        if spelling in table.flags:
            given += [] if value in ("false", "no", "0") else [(table.flags[spelling], "")]
        elif spelling not in table.values:
            raise InputError(
                f"`{command}` has no option {public(spelling)[:40]}: correct it, or leave it out."
            )
        elif equals or waiting:
            given.append((table.values[spelling], value if equals else waiting.pop()))
        else:
            raise InputError(f"The option {spelling} needs a value.")
    return Options(tuple(given))


def _in_full(command: str, spelling: str) -> str:
    """pip and conda take the start of an option's name, if it can mean only one."""
    table = tables()[command]
    known = table.flags | table.values
    if spelling in known or not command.startswith(("pip", "conda")):
        return spelling
    meant = {name: one for one, name in known.items() if one.startswith(spelling)}
    return meant.popitem()[1] if len(meant) == 1 else spelling


def of_variables(command: str, variables: Mapping[str, str]) -> Options:
    """Gives the options that variables like `PIP_INDEX_URL` stand for."""
    table, given = tables()[command], []
    for variable, name in table.variables.items():
        value = variables.get(variable, "")
        if name in table.values.values():
            given += [(name, one) for one in value.split()]
        elif value.lower() in ("1", "true", "yes", "on", "y", "t"):
            given.append((name, ""))
    return Options(tuple(given))
