"""Orders in which a computation's steps could run. XLA too tries several, and takes the best."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from .steps import Array, Body, Step


def orders(body: Body) -> list[list[Step]]:
    writers = {array: step for step in body.steps for array in step.writes}
    needs = {
        step: list(dict.fromkeys(writers[one] for one in step.reads if one in writers)) for step in body.steps
    }
    # A step is on the main path if it follows from at least two parameters. The others, like the gathering of
    # one weight, only hold memory if they run before they are needed.
    sources: dict[Step, set[Array]] = {}
    depth: dict[Step, int] = {}
    for step in body.steps:
        large = {one for one in step.reads if one not in writers and one.shape.elements > 1}
        sources[step] = set(list(large.union(*(sources[other] for other in needs[step])))[:2])
        depth[step] = 1 + max((depth[other] for other in needs[step]), default=0)
    main_path = sorted((step for step in body.steps if len(sources[step]) > 1), key=depth.__getitem__)
    deepest_first = {step: sorted(before, key=lambda other: -depth[other]) for step, before in needs.items()}
    for_results = [writers[result] for result in body.results if result in writers]
    return [_Order(body, deepest_first).of([*wanted, *body.steps]) for wanted in (for_results, main_path)]


class _Order:
    """Runs each wanted step after what it needs, and runs any step at once that frees as much as it takes."""

    def __init__(self, body: Body, needs: dict[Step, list[Step]]) -> None:
        self._needs = needs
        self._results = {result.owner for result in body.results}
        self._done: dict[Step, None] = {}
        self._waiting = Counter({step: len(before) for step, before in needs.items()})
        self._followers: dict[Step, list[Step]] = {step: [] for step in body.steps}
        #: For each array, the steps that have yet to read it.
        self._readers: dict[Array, dict[Step, None]] = {}
        for step in body.steps:
            for other in needs[step]:
                self._followers[other].append(step)
            for array in step.reads:
                self._readers.setdefault(array.owner, {})[step] = None

    def of(self, wanted: Iterable[Step]) -> list[Step]:
        for goal in wanted:
            # A chain of steps can be too long for recursion.
            path = [(goal, iter(self._needs[goal]))]
            while path:
                step, before = path[-1]
                missing = next((other for other in before if other not in self._done), None)
                if missing:
                    path.append((missing, iter(self._needs[missing])))
                    continue
                path.pop()
                if step not in self._done:
                    self._run_with_free_steps(step)
        return list(self._done)

    def _run_with_free_steps(self, first: Step) -> None:
        candidates = self._run(first)
        while candidates:
            step = candidates.pop()
            if step not in self._done and not self._waiting[step] and self._is_free(step):
                candidates += self._run(step)

    def _run(self, step: Step) -> list[Step]:
        """Gives the steps that this one may have made ready, or the last reader of an array."""
        self._done[step] = None
        self._waiting.subtract(self._followers[step])
        changed = list(self._followers[step])
        for array in step.reads:
            readers = self._readers[array.owner]
            readers.pop(step, None)
            if len(readers) == 1:
                changed += readers
        return changed

    def _is_free(self, step: Step) -> bool:
        ending = {array.owner for array in step.reads if len(self._readers[array.owner]) == 1}
        freed = sum(array.size for array in ending if array.maker and array not in self._results)
        taken = sum(array.size for array in step.writes if array not in self._results)
        return taken <= freed and not step.inner.size
