"""One program with its arguments, once the shell has put in the variables."""

import posixpath
import re
from dataclasses import dataclass, field, replace

from tpuenv._internal.requirements.commands import unknown

_WRAPPER = re.compile(r"sudo|env|time|timeout|nohup|nice|exec|command|builtin|stdbuf|xargs|eatmydata")
_RUNNER = re.compile(r"conda|mamba|micromamba|poetry|uv|pipenv|pdm")
_TAKES_A_VALUE = ("-u", "-g", "-n", "-p", "-L", "-P", "--name", "--prefix", "--user")
_KNOWN_PROGRAM = re.compile(r"(\S*/)?(pip|python|uv|apt|apt-get|bash|sh)[\d.]*")


@dataclass(frozen=True)
class Call:
    origin: str
    words: tuple[str, ...]
    variables: dict[str, str] = field(default_factory=dict)
    """The variables that are set for this program alone."""
    input: str = ""

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0])

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.words[1:]

    @property
    def operands(self) -> list[str]:
        return [word for word in self.arguments if not word.startswith("-")]

    def __str__(self) -> str:
        return unknown.shown(" ".join(self.words))


def unwrapped(call: Call) -> Call:
    """Gives the program that `sudo`, `env`, `python -m` and their like would start."""
    words = list(call.words)
    is_python = re.fullmatch(r"python[\d.]*", call.program) or unknown.is_in(call.program)
    if is_python and "-m" in words[1:3] and words[-1] != "-m":
        module, *arguments = words[words.index("-m") + 1 :]
        # The interpreter's folder tells which environment pip installs into.
        program = posixpath.join(posixpath.dirname(words[0]), module)
        return replace(call, words=(program, *arguments)) if module in ("pip", "uv", "venv") else call
    if _RUNNER.fullmatch(call.program) and words[1:2] == ["run"]:
        rest = words[2:]
    elif _WRAPPER.fullmatch(call.program) and not {"-v", "-V", "-I", "-C"} & {*words[1:2]}:
        rest = words[1:]
    else:
        return call
    variables = dict(call.variables)
    while rest and (rest[0].startswith("-") or re.fullmatch(r"(?s)\d+[smh]?|\w+=.*", rest[0])):
        word = rest.pop(0)
        if assigned := re.fullmatch(r"(?s)(\w+)=(.*)", word):
            variables[assigned[1]] = assigned[2]
        elif word in _TAKES_A_VALUE and rest and not _KNOWN_PROGRAM.fullmatch(rest[0]):
            rest.pop(0)
    if not rest or (_RUNNER.fullmatch(call.program) and not _KNOWN_PROGRAM.fullmatch(rest[0])):
        return call
    if call.program == "xargs":
        return unwrapped(Call(call.origin, (*rest, *call.input.split()), variables))
    return unwrapped(Call(call.origin, tuple(rest), variables, call.input))
