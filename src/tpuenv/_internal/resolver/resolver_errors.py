"""Reading why a resolver failed. Neither uv nor pip says it in anything but English.

No other file depends on their wording. `pyproject.toml` bounds uv to the releases whose messages are tested,
and `nox -s uv` runs those tests on both ends of that range.
"""

import re
import textwrap

from packaging.utils import canonicalize_name

from tpuenv._internal.utils import process

_NO_ANSWER = re.compile(
    r"No solution found"
    r"|ResolutionImpossible|DistributionNotFound|No matching distribution|UnsupportedPythonVersion"
)
_NOT_BUILT = re.compile(r"Failed to (?:download and )?build `(?P<release>(?P<name>[\w.-]+)[^`]*)`")
_NO_WHEEL = re.compile(r"Wheels are required for `([\w.-]+)`")
_NOT_FOUND = re.compile(r"([\w.-]+) was not found in the package registry")
_NEEDED = re.compile(r"depends? on ([\w.-]+)")
_ABOUT_PYTHON = re.compile(
    r"Python (?:ABI|implementation|version) tag|requested Python version|no usable wheels|has no wheels"
    r"|doesn't build"
)
# The heading repeats ours. The hints name options that tpuenv doesn't have, or the address of `local_index`.
_NOT_FOR_USERS = re.compile(
    r"^error: No solution found.*\n|^ *hint: .*(?:--index-strategy|--no-build).*$", re.MULTILINE
)
_WORD = re.compile(r"\w[\w.-]*\w|\w")
_MAX_REASON = 600


class Unsolvable(Exception):
    """The requirements have no answer. The text is the resolver's own explanation of why."""

    packages: frozenset[str] = frozenset()
    """Every word of the explanation that could be a package's name."""
    without_wheels: frozenset[str] = frozenset()
    """The packages that were turned down for having only an sdist."""
    needed: frozenset[str] = frozenset()
    """The packages that another is said to depend on."""
    unknown: frozenset[str] = frozenset()
    """The packages that no index has."""
    reason = ""
    """The explanation's last steps, on one line."""


def output(stderr: bytes) -> str:
    """Gives the part of a resolver's output that is worth showing. pip-tools ends with a traceback."""
    before_traceback = stderr.partition(b"Traceback (most")[0]
    return process.tail(before_traceback or stderr, 25)


def unsolvable(stderr: bytes) -> Unsolvable | None:
    """Reads a failed resolver's output. It gives None where the requirements are not at fault."""
    said = stderr.decode(errors="replace")
    if not_built := _NOT_BUILT.search(said):
        error = Unsolvable(f"{not_built['release']} doesn't build:\n{process.tail(stderr, 10)}")
        # A build's own output names much that is not to blame.
        error.packages = _names([not_built["name"]])
        error.reason = f"{not_built['release']} doesn't build."
        return error
    if not _NO_ANSWER.search(said):
        return None
    explanation = _NOT_FOR_USERS.sub("", textwrap.dedent(output(stderr))).rstrip()
    error = Unsolvable(explanation)
    error.packages = _names(_WORD.findall(explanation))
    error.without_wheels = _names(_NO_WHEEL.findall(said))
    error.needed = _names(_NEEDED.findall(" ".join(explanation.split())))
    error.unknown = _names(_NOT_FOUND.findall(" ".join(explanation.split())))
    error.reason = _last_steps(explanation)
    return error


def to_install(stderr: bytes) -> tuple[str, ...]:
    """Reads the releases that a dry run of `uv pip install` would add."""
    return tuple(re.findall(r"(?m)^ \+ ([\w.-]+==\S+)", stderr.decode(errors="replace")))


def is_about_python(explanation: str) -> bool:
    """Says whether the same requirements may well be met on another Python."""
    return bool(_ABOUT_PYTHON.search(" ".join(explanation.split())))


def _names(words: list[str]) -> frozenset[str]:
    return frozenset(map(canonicalize_name, words))


def _last_steps(explanation: str) -> str:
    """Gives the end of uv's reasoning, whose steps start with "And because", without its hints."""
    without_hints = " ".join(explanation.partition("\nhint:")[0].split())
    argument = without_hints.rpartition("cause: ")[2]
    steps = re.split(r"(?<=\.) (?=And because)", argument)
    return " ".join(steps[-2:])[-_MAX_REASON:]
