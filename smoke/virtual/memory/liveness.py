"""The most memory that a computation's temporary arrays take at one time."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from . import schedule
from .steps import Array, Body, Peak, Step

# Each round lowers the highest point, which then moves elsewhere. It has nearly settled after this many.
_RECOMPUTING_ROUNDS = 24


class Span(NamedTuple):
    """The first and the last step during which an array holds memory."""

    first: int
    last: int


def peak(body: Body) -> Peak:
    timelines = [_Timeline(body, order) for order in schedule.orders(body)]
    return min(timelines, key=lambda timeline: max(timeline.totals)).peak()


class _Timeline:
    def __init__(self, body: Body, order: list[Step]) -> None:
        self._order, self._body = order, body
        #: For each array, the steps that write and read it.
        self._uses: dict[Array, list[int]] = {}
        for at, step in enumerate(order):
            for array in dict.fromkeys(one.owner for one in (*step.reads, *step.writes)):
                self._uses.setdefault(array, []).append(at)
        self._overwritten: set[Array] = set()
        #: For each result, the first step that writes to its memory.
        self._begun: dict[Array, int] = {}
        self._spans = self._find_spans(body)
        #: For each array, the stretches during which it holds memory.
        self._held = [
            (array, part) for array, span in self._spans.items() for part in self._parts(array, span)
        ]
        self.totals = self._totals(self._held, [step.inner.size for step in order])

    def peak(self) -> Peak:
        if not self._order:
            return Peak()
        at = self.totals.index(max(self.totals))
        alive = [array for array, span in self._held if span.first <= at <= span.last]
        inner = self._order[at].inner
        freed = [
            array.size
            for array, span in self._spans.items()
            if span.last < at and array not in self._overwritten
        ]
        return Peak(self.totals[at], self._least(), (*alive, *inner.arrays), max([inner.just_missed, *freed]))

    def _find_spans(self, body: Body) -> dict[Array, Span]:
        results = {result.owner for result in body.results}
        spans: dict[Array, Span] = {}
        #: For an array that a step updates in place, the array that it was before.
        earlier: dict[Array, Array] = {}
        for at, step in enumerate(self._order):
            for array in step.writes:
                if not array.size:
                    continue
                spans[array] = Span(at, self._uses[array][-1])
                if array in results and not step.is_update:
                    continue
                for old in (one.owner for one in step.may_overwrite.get(array, ())):
                    is_ending = old in spans and spans[old].last == at and old not in results
                    if is_ending and old not in self._overwritten and old.size >= array.size:
                        self._overwritten.add(old)
                        spans[array] = spans[array]._replace(first=at + 1)
                        if step.is_update:
                            earlier[array] = old
                        break
        for result in results & set(spans):
            # A result is built up in the caller's memory from the start.
            first = result
            del spans[first]
            while first in earlier:
                first = earlier[first]
                del spans[first]
            self._begun[result] = self._uses[first][0]
            if waits := self._wait_for(body.replaces.get(result), first):
                spans[first] = waits
        return spans

    def _parts(self, array: Array, span: Span) -> list[Span]:
        """A TPU gathers a sharded weight again for the backward pass, and doesn't keep it until then."""
        if not (array.maker and array.maker.opcode == "all-gather"):
            return [span]
        source = array
        while source.maker and len(reads := self._order[self._uses[source][0]].reads) == 1:
            source = reads[0].owner
        return [span] if source.maker else [Span(at, at) for at in self._uses[array]]

    def _wait_for(self, parameter: Array | None, result: Array) -> Span | None:
        """A result needs other memory for as long as the parameter that it replaces is still read."""
        if parameter is None or parameter not in self._uses:
            return None
        written, last_read = self._uses[result][0], self._uses[parameter][-1]
        in_place = [one.owner for one in self._order[written].may_overwrite.get(result, ())]
        if last_read < written or (last_read == written and parameter in in_place):
            return None
        return Span(written, last_read)

    def _totals(self, spans: Iterable[tuple[Array, Span]], inner: list[int]) -> list[int]:
        changes = [0] * (len(self._order) + 1)
        for array, span in spans:
            changes[span.first] += array.size
            changes[span.last + 1] -= array.size
        return [total + more for total, more in zip(itertools.accumulate(changes), inner)] or [0]

    def _only_turns_a_parameter(self, array: Array) -> bool:
        """With a suitable layout, a transposed parameter is the same bytes, and needs no copy."""
        reads = self._order[self._uses[array][0]].reads
        is_transposed = array.maker is not None and array.maker.opcode == "transpose"
        return is_transposed and len(reads) == 1 and reads[0].owner.maker is None

    def _least(self) -> int:
        """When memory is short, XLA drops an array between two uses if it can compute it again."""
        needed = [(array, span) for array, span in self._held if not self._only_turns_a_parameter(array)]
        totals = self._totals(needed, [step.inner.least for step in self._order])
        # XLA also puts temporaries into the memory of a new result, until that is written.
        unwritten = [
            (one, Span(0, at - 1)) for one, at in self._begun.items() if one not in self._body.replaces
        ]
        totals = self._less(totals, unwritten)
        dropped: set[Array] = set()
        #: The arrays from which others are recomputed.
        kept: set[Array] = set()
        for _ in range(_RECOMPUTING_ROUNDS):
            at = totals.index(max(totals))
            gaps = []
            alive = [array for array, span in needed if span.first < at < span.last]
            for array in sorted(alive, key=lambda array: -array.size):
                uses = self._uses[array]
                following = bisect.bisect_left(uses, at)
                if following == len(uses) or uses[following] == at or array in dropped or array in kept:
                    continue
                writer = self._order[uses[0]]
                inputs = {one.owner for one in writer.reads if one.owner in self._spans}
                still_there = all(self._spans[one].last >= uses[following] for one in inputs)
                if writer.can_repeat and still_there and not inputs & dropped:
                    dropped.add(array)
                    kept.update(inputs)
                    gaps.append((array, Span(uses[following - 1] + 1, uses[following] - 1)))
            if not gaps:
                break
            totals = self._less(totals, gaps)
        return max(0, *totals)

    def _less(self, totals: list[int], spans: list[tuple[Array, Span]]) -> list[int]:
        return [total - saved for total, saved in zip(totals, self._totals(spans, [0] * len(totals)))]
