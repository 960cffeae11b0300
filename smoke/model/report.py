"""Results, and their two printed forms."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Status = Literal["passed", "failed", "crashed", "hung", "skipped"]
Level = Literal["simulated", "compiled", "hardware"]
Mode = Literal["simulated", "hardware"]
Evidence = dict[str, Any]


class NotPassed(Exception):
    """Ends a check, with one sentence that names the cause."""

    def __init__(self, message: str, status: Status = "failed", **evidence: Any) -> None:
        super().__init__(message)
        self.status = status
        self.evidence = evidence


@dataclass
class Result:
    name: str
    status: Status = "skipped"
    level: Level = "simulated"
    duration: float = 0.0
    message: str = "The run ended before this check."
    evidence: Evidence = field(default_factory=dict)


@dataclass
class Report:
    mode: Mode
    accelerator: str
    complete: bool
    busy: bool = False
    checks: list[Result] = field(default_factory=list)

    def lacks_hosts(self) -> bool:
        """Says whether a host was missing, or the slice was not the expected one."""
        failed = (check for check in self.checks if (check.level, check.status) == ("hardware", "failed"))
        return any("missing" in check.evidence for check in failed)

    def exit_status(self) -> int:
        # A missing host explains whatever went wrong on the TPU, and nothing else.
        broken = [check for check in self.checks if check.status not in ("passed", "skipped")]
        if self.busy or (self.lacks_hosts() and all(check.level == "hardware" for check in broken)):
            return 3
        # An image without a libtpu is sound as far as it goes. Its certificate stops at a lower level.
        possible = [c for c in self.checks if (c.status, c.evidence.get("absent")) != ("skipped", "libtpu")]
        return 0 if possible and all(check.status == "passed" for check in possible) else 1

    def as_json(self) -> Any:
        return _finite({"format": 1, **asdict(self)})

    def as_text(self) -> str:
        width = max((len(check.name) for check in self.checks), default=0)
        lines = [f"{c.name:<{width}}  {c.status:<7}  {c.level:<9}  {c.duration:5.1f} s" for c in self.checks]
        for check in self.checks:
            if check.status != "passed":
                lines += ["", f"{check.name}: {check.message}", *_details(check.evidence)]
        counts = ", ".join(f"{n} {status}" for status, n in Counter(c.status for c in self.checks).items())
        scope = "" if self.complete else ", selected checks only"
        return "\n".join([*lines, "", f"{counts} ({self.accelerator}, {self.mode}{scope})"])


def _details(evidence: Evidence) -> list[str]:
    # A stack dump starts at the innermost frame; a traceback and a log end with what matters.
    lines = evidence.get("stack", "").splitlines()[:12]
    lines += (evidence.get("traceback") or evidence.get("output", "")).splitlines()[-12:]
    if "hint" in evidence:
        lines.append(evidence["hint"])
    return [textwrap.indent(line[:300], "    ") for line in lines]


def _finite(value: Any) -> Any:
    """JSON has no NaN, and a diverged loss is just what a report must be able to carry."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
