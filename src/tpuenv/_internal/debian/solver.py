"""Chooses a set of Debian packages in which every dependency is met and nothing conflicts.

A greedy pass takes the preferred candidate for each need. When it meets a clash it names packages that
can't all stay, and the search repeats the pass without each of them in turn.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from debian.debian_support import version_compare

from tpuenv._internal.debian.index import Index
from tpuenv._internal.debian.package import Alternatives, Package, Relation
from tpuenv.errors import FaultError

MAX_PASSES = 1000
_PRIORITIES = {"required": 0, "important": 1, "standard": 2}


@dataclass(frozen=True)
class _Clash:
    reason: str
    culprits: tuple[Package, ...]


class Solver:
    """`base` stays, at its version or a later one. `previous` is preferred, and stays only if needed."""

    def __init__(self, index: Index, base: Sequence[Package] = (), previous: Sequence[Package] = ()) -> None:
        self._index = index
        self._base = {package.name: package for package in base}
        self._previous = {package.name: package for package in previous}
        self._known: dict[Relation, list[Package]] = {}

    def solve(self, names: Sequence[str]) -> list[Package]:
        stack: list[dict[Package, str]] = [{}]
        tried: set[frozenset[Package]] = set()
        reason = ""
        while stack and len(tried) < MAX_PASSES:
            banned = stack.pop()
            if frozenset(banned) in tried:
                continue
            tried.add(frozenset(banned))
            result = self._pass(names, banned)
            if not isinstance(result, _Clash):
                return result
            if not result.culprits:
                reason = reason or result.reason
            order = sorted(result.culprits, key=self._reluctance, reverse=True)
            stack += [{**banned, culprit: result.reason} for culprit in order]
        raise FaultError(
            f"The Debian packages can't be installed together: {reason or 'the search gave up'}.",
            "Remove one of them from `system-packages`, or name an alternative.",
        )

    def candidates(self, relation: Relation) -> list[Package]:
        """Lists the versions of the package of that name, and then the packages that provide it."""
        if relation not in self._known:
            pinned = (*self._base.values(), *self._previous.values())
            names = {relation.name, *self._index.providers(relation.name)}
            names |= {package.name for package in pinned if relation.name in package.names}
            found = [item for name in sorted(names) for item in self._versions(name) if item.meets(relation)]
            found.sort(key=lambda item: (item.name != relation.name, _PRIORITIES.get(item.priority, 3)))
            self._known[relation] = found
        return self._known[relation]

    def _versions(self, name: str) -> list[Package]:
        base = self._base.get(name)
        found: dict[str, Package] = {}
        for item in (base, self._previous.get(name), *self._index.versions(name)):
            if item and not (base and version_compare(item.pin.version, base.pin.version) < 0):
                found.setdefault(item.pin.version, item)
        return list(found.values())

    def _reluctance(self, package: Package) -> int:
        """Ranks the sides of a clash. The lowest gives way first."""
        previous = self._previous.get(package.name)
        if package is self._base.get(package.name):
            # If the previous lock had to move this package of the base, it is the likeliest to move again.
            moved_before = previous and version_compare(previous.pin.version, package.pin.version) > 0
            return 0 if moved_before else 2
        return 1 if package is previous else 3

    def _pass(self, names: Sequence[str], banned: dict[Package, str]) -> list[Package] | _Clash:
        chosen: dict[str, Package] = {}
        needs: deque[tuple[Package | None, Alternatives]] = deque(
            (None, (Relation(name),)) for name in (*self._base, *sorted(names))
        )
        # A need with a choice waits, since a package that comes anyway may meet it.
        waiting: deque[tuple[Package | None, Alternatives]] = deque()
        while needs or waiting:
            may_wait = bool(needs)
            owner, need = (needs or waiting).popleft()
            options = [item for relation in need for item in self.candidates(relation)]
            if owner is None:
                # A package asked for by name is not replaced by one that provides the name.
                options = [item for item in options if item.name == need[0].name] or options
            if any(chosen.get(item.name) is item for item in options):
                continue
            if may_wait and len({item.name for item in options}) > 1:
                waiting.append((owner, need))
                continue
            free = [item for item in options if item not in banned and item.name not in chosen]
            if not free:
                return _unmet(owner, need, options, chosen, banned)
            pick = next((item for item in free if item.name in self._previous), free[0])
            chosen[pick.name] = pick
            needs.extend((pick, group) for group in pick.depends)
        result = [chosen[name] for name in sorted(chosen)]
        return _conflict(result) or result


def _unmet(
    owner: Package | None,
    need: Alternatives,
    options: list[Package],
    chosen: dict[str, Package],
    banned: dict[Package, str],
) -> _Clash:
    blockers = list(dict.fromkeys(chosen[item.name] for item in options if item not in banned))
    wanted = f"{owner or 'the target'} needs {' | '.join(map(str, need))}"
    if blockers:
        reason = f"{wanted}, and another package needs {blockers[0]}"
    elif options:
        reason = next(why for item, why in reversed(banned.items()) if item in options)
    else:
        reason = f"{wanted}, which the index doesn't have"
    return _Clash(reason, (*blockers, owner) if owner else tuple(blockers))


def _conflict(packages: list[Package]) -> _Clash | None:
    by_name: dict[str, list[Package]] = defaultdict(list)
    for package in packages:
        for name in package.names:
            by_name[name].append(package)
    for package in packages:
        for relation in package.conflicts:
            for other in by_name[relation.name]:
                if other is not package and other.meets(relation):
                    return _Clash(f"{package} conflicts with {other}", (package, other))
    return None
