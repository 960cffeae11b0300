"""Marks for the parts of a text that are known only when a script runs."""

import re

# These are private-use characters, which the shell's grammar takes for a part of a word.
_START, _END_OF_VARIABLE, _END_OF_OUTPUT = "\ue000", "\ue001", "\ue002"
_MARK = re.compile(rf"{_START}(\w*)([{_END_OF_VARIABLE}{_END_OF_OUTPUT}])")


def variable(name: str) -> str:
    return _START + re.sub(r"\W", "_", name) + _END_OF_VARIABLE


def output(program: str) -> str:
    return _START + re.sub(r"\W", "_", program) + _END_OF_OUTPUT


def is_in(text: str) -> bool:
    return _START in text


def starts(text: str) -> bool:
    return text.startswith(_START)


def is_output_in(text: str) -> bool:
    return _END_OF_OUTPUT in text


def shown(text: str) -> str:
    """Writes each mark as the shell does, like `${NAME}` or `$(program)`."""
    return _MARK.sub(lambda x: f"${{{x[1]}}}" if x[2] == _END_OF_VARIABLE else f"$({x[1]})", text)
