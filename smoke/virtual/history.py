"""What the journal's events add up to."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from .journal import Event

#: A healthy step compiles a few times: while its state settles, when it logs, and for a last short batch. So
#: these many compiles are too many for a step that compiles on most of its runs, and for any step.
EARLY_COMPILES, STEP_COMPILES = 4, 8
#: jax compiles each of its own operations once for each shape, and a model has many shapes.
OPERATION_COMPILES = 40
#: This many runs of one program, with nothing new between, make a loop.
LOOP_RUNS = 50
# A peak must rise by this share of the memory to be news, since a list of losses grows for ever.
_NEW_PEAK = 0.005
_KEPT_COMPILES = 50


How = Literal["exited", "repeating", "timeout", "worker-failed", "not-started"]


@dataclass(frozen=True)
class Ending:
    how: How
    #: It is None unless the command exited by itself, and negative for a signal.
    status: int | None
    seconds: float
    #: The end of what the command printed.
    output: str
    #: Where it was when its time ran out.
    stack: str = ""

    @property
    def is_clean(self) -> bool:
        return self.how == "repeating" or self.status == 0


@dataclass
class Step:
    """One of the user's functions or places, with all the programs that were compiled for it."""

    #: The event of the compile that needs the most memory.
    heaviest: Event
    seconds: float = 0.0
    cached: int = 0
    #: Each worker compiles and runs its own copy, and a program for one device is compiled for each.
    compiles_by_place: Counter[tuple[int, int]] = field(default_factory=Counter)
    runs_by_process: Counter[int] = field(default_factory=Counter)
    #: The arguments of the first compiles, as each was first run.
    arguments: list[Event] = field(default_factory=list)

    @property
    def compiles(self) -> int:
        return max(self.compiles_by_place.values())

    @property
    def runs(self) -> int:
        return max(self.runs_by_process.values(), default=0)

    @property
    def keeps_compiling(self) -> bool:
        if self.heaviest["is_operation"]:
            return self.compiles >= OPERATION_COMPILES
        return self.compiles >= (EARLY_COMPILES if 2 * self.compiles > self.runs else STEP_COMPILES)


def program_bytes(compiled: Event) -> int:
    """What a program needs by itself on one device. An output that reuses an argument is listed as both."""
    memory: dict[str, int] = compiled["memory"]
    return sum(memory.values()) - 2 * memory["alias"]


class History:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.found_tpu = False
        self.workers: set[int] = set()
        self.steps: dict[str, Step] = {}
        #: The moments at which the estimate was highest, and at which the top of its range was.
        self.peak: Event | None = None
        self.riskiest: Event | None = None
        self.low_bytes = 0
        self.failures: list[Event] = []
        #: By process, the last failure after which it ran nothing.
        self.standing: dict[int, Event] = {}
        #: By process, the compile that it is in.
        self.compiling: dict[int, Event] = {}
        #: The other events, by their kind.
        self.notes: dict[str, list[Event]] = {}
        #: When the program last did something new and last ran anything, and how often each step ran between.
        self.news_at = self.repeated_at = 0.0
        self.repeats: Counter[tuple[int, str]] = Counter()
        self._peak_at_news = 0

    @property
    def has_run(self) -> bool:
        return any(step.runs for step in self.steps.values())

    @property
    def high_bytes(self) -> int:
        return self.riskiest["high_bytes"] if self.riskiest else 0

    @property
    def is_looping(self) -> bool:
        return max(self.repeats.values(), default=0) >= LOOP_RUNS

    def add(self, event: Event, now: float) -> None:
        event["at"] = now
        kind, pid = event["event"], event["pid"]
        if kind == "opened":
            self.found_tpu = True
            self.workers.update([pid] if event["is_worker"] else [])
            self._news(now)
        elif kind == "compiling":
            self.compiling[pid] = event
        elif kind == "compiled":
            self.compiling.pop(pid, None)
            self._compiled(event)
        elif kind == "arguments":
            kept = self.steps[event["step"]].arguments
            if len(kept) < _KEPT_COMPILES and (not kept or kept[0]["pid"] == pid):
                kept.append(event)
        elif kind == "ran":
            self.steps[event["step"]].runs_by_process[pid] += 1
            self.repeats[pid, event["step"]] += 1
            self.repeated_at = now
            self.standing.pop(pid, None)
        elif kind == "peak":
            self._peaked(event)
        elif kind == "failed":
            self.compiling.pop(pid, None)
            self.failures.append(event)
            # Frameworks try some functions that they can do without.
            if event["kind"] != "unsupported":
                self.standing[pid] = event
        else:
            self.notes.setdefault(kind, []).append(event)

    def _news(self, now: float) -> None:
        self.news_at = now
        self.repeats.clear()
        self._peak_at_news = self.peak["bytes"] if self.peak else 0

    def _compiled(self, event: Event) -> None:
        step = self.steps.setdefault(event["step"], Step(event))
        place = (event["pid"], event["first_device"])
        was_known_to_recompile = bool(step.compiles_by_place) and step.keeps_compiling
        step.compiles_by_place[place] += 1
        if place == next(iter(step.compiles_by_place)):
            step.seconds += event["seconds"]
            step.cached += event["was_cached"]
        step.heaviest = max(step.heaviest, event, key=program_bytes)
        if not was_known_to_recompile:
            self._news(event["at"])
        elif not event["is_operation"]:
            # Such a loop is slow, and ten more compiles say as much as fifty would.
            self.repeats[event["pid"], event["step"]] += math.ceil(LOOP_RUNS / 10)

    def _peaked(self, event: Event) -> None:
        self.low_bytes = max(self.low_bytes, event["low_bytes"])
        if self.riskiest is None or event["high_bytes"] > self.riskiest["high_bytes"]:
            self.riskiest = event
        if self.peak is None or event["bytes"] > self.peak["bytes"]:
            self.peak = event
            if event["bytes"] - self._peak_at_news > _NEW_PEAK * self.limit:
                self._news(event["at"])
