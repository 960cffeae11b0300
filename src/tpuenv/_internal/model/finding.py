"""One thing that may be wrong."""

from typing import Literal

import msgspec

Severity = Literal["error", "warning", "note"]
FATAL = 50
"""From this score on, the evidence is itself a failure."""
ERROR = 40
WARNING = 10


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    severity: Severity
    cause: str
    evidence: tuple[str, ...]
    fix: str
    """A command to paste. What no command can do, such as a change to the program, is a comment."""
    check: str = ""
    """What tells this cause from the others, or what to do if the command doesn't fix it."""
    packages: tuple[str, ...] = ()
    target: str | None = None
    """A certified target that avoids it."""
    score: int = 0


def severity(score: int) -> Severity:
    if score >= ERROR:
        return "error"
    return "warning" if score >= WARNING else "note"
