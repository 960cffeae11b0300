"""All that is known at one point of a script."""

import enum
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tpuenv._internal.requirements.commands import steps, unknown
from tpuenv._internal.requirements.commands.disk import Disk
from tpuenv._internal.requirements.commands.steps import Remark, Step, Test

Value = str | tuple[str, ...] | None
"""A text, a list, or None for a variable that was unset."""
_T = TypeVar("_T")


class TooLong(Exception):
    """Following the script takes more commands or longer texts than any real one has."""


class Status(enum.Enum):
    OK = enum.auto()
    FAILED = enum.auto()
    UNKNOWN = enum.auto()
    LIKELY = enum.auto()
    """A program that we don't know is taken to succeed, unless the script asks whether it did."""

    @classmethod
    def of(cls, answer: bool | None) -> "Status":
        return cls.UNKNOWN if answer is None else cls.OK if answer else cls.FAILED


@dataclass
class State:
    disk: Disk
    folder: str
    variables: dict[str, Value] = field(default_factory=dict)
    """`@` holds the arguments. A variable that is absent is whatever the caller would have set."""
    exported: set[str] = field(default_factory=set)
    functions: dict[str, Callable[[], Status]] = field(default_factory=dict)
    shadowed: dict[str, Value] = field(default_factory=dict)
    """What the running function's local variables held before it was called."""
    python: dict[str, object] = field(default_factory=dict)
    """A notebook's own variables."""
    pip_settings: dict[str, Value] = field(default_factory=dict)
    """What `pip config set` has stored, under the names of pip's variables."""
    environments: tuple[str, ...] = ()
    """The virtual environments that were made."""
    output: str = ""
    steps: list[Step] = field(default_factory=list)

    def copy(self) -> "State":
        return replace(
            self,
            variables=dict(self.variables),
            exported=set(self.exported),
            functions=dict(self.functions),
            shadowed=dict(self.shadowed),
            python=dict(self.python),
            pip_settings=dict(self.pip_settings),
            steps=list(self.steps),
        )

    def become(self, other: "State") -> None:
        vars(self).update(vars(other))

    def merged(self, other: "State", test: Test) -> "State":
        """Gives what is known after a test, where each branch has led to one of the two states."""
        variables = _merged(self.variables, other.variables)
        # `if [ -z "$X" ]; then X=1; fi` states a default, as `${X:-1}` does.
        for name in re.findall(r'-z +"?\$\{?(\w+)', test.text):
            if (name in self.variables) != (name in other.variables):
                variables[name] = self.variables.get(name, other.variables.get(name))
        return State(
            disk=self.disk.merged(other.disk, test.origin),
            folder=self.folder if self.folder == other.folder else "/" + unknown.variable("PWD"),
            variables=variables,
            exported=self.exported | other.exported,
            functions=self.functions | other.functions,
            shadowed=self.shadowed | other.shadowed,
            python=_merged(self.python, other.python),
            pip_settings=_merged(self.pip_settings, other.pip_settings),
            environments=tuple(dict.fromkeys(self.environments + other.environments)),
            output=self.output if self.output == other.output else unknown.output("if"),
            steps=steps.merged(self.steps, other.steps, test),
        )

    def path(self, named: str) -> str:
        """Gives the absolute path. An unknown variable at the start, like `$HOME`, is taken to hold one."""
        return posixpath.normpath(posixpath.join("/" if unknown.starts(named) else self.folder, named))

    def environment(self) -> dict[str, str]:
        return {x: value for x in sorted(self.exported) if isinstance(value := self.variables.get(x), str)}

    def assign(self, name: str, value: Value) -> None:
        # A computed value keeps its variable's name, which a login in an address can go by.
        is_computed = isinstance(value, str) and unknown.is_output_in(value)
        self.variables[name] = unknown.variable(name) if is_computed else value

    def forget_variables(self) -> None:
        """Stands for an assignment to a variable whose name is unknown, which may be any of them."""
        self.variables |= {name: unknown.variable(name) for name in self.variables if name.isupper()}

    def take_back(self, before: "State") -> None:
        """Ends a child process. What it installed and wrote stays."""
        self.folder, self.variables = before.folder, before.variables
        self.exported, self.functions = before.exported, before.functions

    def make_local(self, names: list[str]) -> None:
        for name in names:
            self.shadowed.setdefault(name, self.variables.get(name, unknown.variable(name)))

    def enter_function(self, arguments: tuple[str, ...]) -> dict[str, Value]:
        """Gives the caller's shadowed variables, for `leave_function`."""
        outer, self.shadowed = self.shadowed, {}
        self.make_local(["@"])
        self.variables["@"] = arguments
        return outer

    def leave_function(self, outer: dict[str, Value]) -> None:
        for name, value in self.shadowed.items():
            self.variables[name] = value
            if value == unknown.variable(name):
                del self.variables[name]
        self.shadowed = outer

    def change_folder(self, named: str) -> None:
        self.variables["OLDPWD"] = self.folder
        self.variables["PWD"] = self.folder = self.path(named)

    def note(self, origin: str, text: str) -> None:
        self.steps.append(Remark(origin, "note", text))

    def stop(self, origin: str, text: str) -> None:
        self.steps.append(Remark(origin, "stop", text))

    def not_carried(self, origin: str, text: str) -> None:
        self.steps.append(Remark(origin, "not-carried", text))


def _merged(ours: Mapping[str, _T], theirs: Mapping[str, _T]) -> dict[str, _T | str]:
    agreed = {name: value for name, value in ours.items() if name in theirs and value == theirs[name]}
    return {name: agreed.get(name, unknown.variable(name)) for name in {**ours, **theirs}}
