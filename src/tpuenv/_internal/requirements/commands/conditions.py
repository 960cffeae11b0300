"""The shell's `test`, `[` and `[[`. None stands for an answer that only running it would give."""

import fnmatch
import operator
import re
from collections.abc import Callable, Sequence

from tpuenv._internal.requirements.commands import unknown

_OF_NUMBERS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = ("=", "==", "!=", "=~", "<", ">", *_OF_NUMBERS)


def any_of(answers: Sequence[bool | None]) -> bool | None:
    return True if True in answers else None if None in answers else False


def all_of(answers: Sequence[bool | None]) -> bool | None:
    return False if False in answers else None if None in answers else True


def negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


def matches(text: str, pattern: str) -> bool | None:
    if pattern == "*":
        return True
    return None if unknown.is_in(text + pattern) else fnmatch.fnmatchcase(text, pattern)


def test(words: Sequence[str], has_patterns: bool, exists: Callable[[str, str], bool | None]) -> bool | None:
    """`exists` answers an option like `-f` for a path."""
    if len(words) == 3 and words[1] in _BINARY:
        return _compare(words[0], words[1], words[2], has_patterns)
    for joiners, combine in ((("||", "-o"), any_of), (("&&", "-a"), all_of)):
        parts = _split(words, joiners)
        if len(parts) > 1:
            return combine([test(part, has_patterns, exists) for part in parts])
    match words:
        case []:
            return False
        case [word] | ["-n", word]:
            return None if unknown.is_in(word) else bool(word)
        case ["-z", word]:
            return None if unknown.is_in(word) else not word
        case ["!", *rest]:
            return negated(test(rest, has_patterns, exists))
        case ["(", *inside, ")"]:
            return test(inside, has_patterns, exists)
        case ["-e" | "-f" | "-d" | "-r" | "-s" as option, path]:
            return exists(option, path)
    return None


def _split(words: Sequence[str], joiners: tuple[str, ...]) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += (word == "(") - (word == ")")
        if word in joiners and not depth and parts[-1]:
            parts.append([])
        else:
            parts[-1].append(word)
    return parts


def _compare(left: str, sign: str, right: str, has_patterns: bool) -> bool | None:
    if unknown.is_in(left + right):
        return None
    if sign in _OF_NUMBERS:
        are_numbers = all(re.fullmatch(r"-?[0-9]{1,18}", side) for side in (left, right))
        return bool(_OF_NUMBERS[sign](int(left), int(right))) if are_numbers else None
    if sign in ("=", "==", "!="):
        is_same = fnmatch.fnmatchcase(left, right) if has_patterns else left == right
        return is_same != (sign == "!=")
    # The order of texts depends on the locale, and POSIX's regular expressions aren't Python's.
    is_plain = sign == "=~" and re.fullmatch(r"\^?[\w|-]+\$?", right)
    return bool(re.search(right, left)) if is_plain else None
