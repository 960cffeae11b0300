"""The smallest set of changes that fails."""

from bisect import bisect_left
from collections.abc import Callable, Sequence


def culprits(changes: Sequence[str], fails: Callable[[Sequence[str]], bool]) -> list[str]:
    """Finds changes that fail together, of which none can be left out.

    All `changes` together must fail, and applying none must pass. The shortest run from the start that
    fails ends in a culprit. With that one applied, the search goes on before it, so each culprit costs
    about log2(n) trials.
    """
    found: list[str] = []
    rest = list(changes)
    while rest and not (found and fails(found)):
        # The whole of `rest` is known to fail, so the search leaves its last position untried.
        ends = range(len(rest) - 1)
        last = bisect_left(ends, True, key=lambda end: fails([*found, *rest[: end + 1]]))
        found.append(rest[last])
        del rest[last:]
    return found
