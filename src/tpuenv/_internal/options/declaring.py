"""How an option is declared, and the checks that follow from its declaration.

A command's options are a frozen dataclass, in which each field is annotated with an `Option`:

    spot: Annotated[bool, Option("ask for Spot nodes")] = False

The field's name is the API's keyword, and gives the flag. Its type says what the flag takes: nothing for a
`bool`, a choice for a `Literal`, and one value at each use for `Texts` and `Paths`. A field that isn't
keyword-only is a positional argument.
"""

import dataclasses
import inspect
import os
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, get_args, get_origin

from tpuenv.errors import InputError

AnyPath = str | os.PathLike[str]
Texts = str | Iterable[str]
Paths = AnyPath | Iterable[AnyPath]
Command = Iterable[str]
"""The user's own command, which follows `--` on the command line."""


def as_list(given: Paths) -> list[AnyPath]:
    """Takes a single text or path as a list of one, and not as a list of its letters."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


class Option:
    """What a field's name, type and default don't say.

    Args:
        help: The meaning, for `--help` and for the function's docstring.
        flags: The flags, where they aren't the field's name with dashes.
        bounds: The least and the greatest value of a whole number.
        exclusive: Whether it is one of a pair of flags that can't be used together.
        settings: Anything else for argparse's `add_argument`, such as `metavar`.
    """

    def __init__(
        self,
        help: str,
        *flags: str,
        bounds: tuple[int, int] | None = None,
        exclusive: bool = False,
        **settings: object,
    ) -> None:
        self.help = help
        self.flags = flags
        self.bounds = bounds
        self.exclusive = exclusive
        self.settings = settings


class Keyword(Option):
    """An option that only the API has."""


class Seconds(Option):
    """A length of time."""

    def __init__(self, help: str) -> None:
        # The system waits for 2**31 milliseconds at most, which is a little more than this many seconds.
        super().__init__(help, bounds=(1, 2_000_000), metavar="SECONDS")


class Declaration(NamedTuple):
    """All that is known about one option."""

    field: "dataclasses.Field[Any]"
    type: Any
    option: Option
    heading: str
    """The section of `--help` that lists it, if that isn't the general one."""

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def is_required(self) -> bool:
        return self.field.default is dataclasses.MISSING

    @property
    def is_list(self) -> bool:
        return self.type in (Texts, Paths, Command)

    @property
    def flags(self) -> tuple[str, ...]:
        """Gives no flags for a positional argument."""
        if self.option.flags or not self.field.kw_only:
            return self.option.flags
        return ("--" + self.name.replace("_", "-"),)

    @property
    def choices(self) -> tuple[str, ...]:
        for member in (self.type, *get_args(self.type)):
            if get_origin(member) is Literal:
                return get_args(member)
        return ()

    def checked(self, value: Any) -> Any:
        """Refuses a value that the declaration rules out, and gives the value to keep."""
        if self.type == Command and isinstance(value, str):
            raise InputError("A command is a list of arguments.", 'Write it like ["python", "train.py"].')
        if self.is_list:
            return as_list(value)
        if value is None and type(None) in get_args(self.type):
            return None
        if self.choices and value not in self.choices:
            raise self._refusal(value, f"Choose from: {', '.join(self.choices)}.")
        if self.option.bounds:
            least, most = self.option.bounds
            if type(value) is not int or not least <= value <= most:
                raise self._refusal(value, f"Give a whole number from {least} to {most:,}.")
        return value

    def _refusal(self, value: object, hint: str) -> InputError:
        return InputError(f"{self.flags[0] if self.flags else self.name} can't be {value!r}.", hint)


@dataclasses.dataclass(frozen=True)
class Options:
    """The base of every command's options. A subclass may set `HEADING`, to get a section of `--help`."""

    def __post_init__(self) -> None:
        for declared in declarations(type(self)):
            object.__setattr__(self, declared.name, declared.checked(getattr(self, declared.name)))


def declarations(options: type[Options]) -> list[Declaration]:
    """Lists the positional arguments first, then a class's own options, then those that it inherits."""
    fields = {field.name: field for field in dataclasses.fields(options)}
    found = []
    for owner in options.__mro__:
        for name in inspect.get_annotations(owner):
            if field := fields.pop(name, None):
                value_type, option = get_args(field.type)
                found.append(Declaration(field, value_type, option, vars(owner).get("HEADING", "")))
    return sorted(found, key=lambda declared: bool(declared.field.kw_only))
