"""What lies in each device's memory, and whether the next thing fits beside it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...xla import abi, pjrt
from ...xla.shapes import Shape
from .. import journal
from ..memory import padding
from ..memory.estimate import Range
from . import native
from .values import Value

_LISTED_ARRAYS = 5
# Listing the arrays takes time, and a model's thousands of arrays each make a new peak.
_LIST_AGAIN_AT = 1.01


class Buffer:
    # A large slice has hundreds of thousands of these.
    __slots__ = ("is_deleted", "line", "memory", "name", "shape", "size", "value")

    def __init__(self, shape: Shape, size: int, memory: Any, value: Value, line: str) -> None:
        self.shape, self.size, self.memory, self.value = shape, size, memory, value
        #: The user's line that made it, and its name as the argument of a program.
        self.line, self.name = line, ""
        self.is_deleted = False


@dataclass(eq=False)
class Account:
    """One device's memory."""

    buffers: set[Buffer] = field(default_factory=set)
    used: int = 0
    peak: int = 0


class Listed(NamedTuple):
    """An array, as the report lists it."""

    shape: Shape
    size: int
    line: str
    name: str = ""
    is_temporary: bool = False


@dataclass(frozen=True)
class Demand:
    """What a device is about to take beyond the arrays that it holds."""

    during: str
    line: str
    outputs: int
    #: The part of what it holds that the program reads.
    arguments: int = 0
    temporaries: Range = field(default_factory=Range)
    #: Gives the arrays that make up the outputs and the temporaries.
    arrays: Callable[[], Iterable[Listed]] = tuple


class Ledger:
    def __init__(self, limit: int, notes: journal.Writer) -> None:
        self.limit, self._journal = limit, notes
        self._highest = Range()
        self._listed_at = 0
        self._listing: dict[str, Any] = {}
        # A program may put arrays on the devices from several threads.
        self._lock = threading.RLock()

    def add(self, buffer: Buffer) -> int:
        if account := buffer.memory.account:
            with self._lock:
                account.buffers.add(buffer)
                account.used += buffer.size
        return native.handle(buffer)

    def delete(self, buffer: Buffer) -> None:
        with self._lock:
            if (account := buffer.memory.account) and not buffer.is_deleted:
                account.buffers.remove(buffer)
                account.used -= buffer.size
            buffer.is_deleted, buffer.value = True, None

    def collect(self) -> None:
        """Frees the buffers that the framework has destroyed."""
        with self._lock:
            for thing in native.destroyed():
                if isinstance(thing, Buffer):
                    self.delete(thing)

    def require(self, account: Account, demand: Demand) -> None:
        """Fails as a chip would, if even the bottom of the range doesn't fit."""
        total = _total(account, demand)
        if total.low > self.limit:
            message = (
                f"Out of memory: {demand.during} brings a device of the virtual TPU to "
                f"{total.best / 2**30:.2f}G of {self.limit / 2**30:.2f}G hbm."
            )
            self.note_overflow(account, demand, message)
            raise pjrt.error(abi.CODES["RESOURCE_EXHAUSTED"], message)
        account.peak = max(account.peak, total.best)
        if any(new > old for new, old in zip(total, self._highest)):
            self._highest = Range(*map(max, total, self._highest))
            if total.best > _LIST_AGAIN_AT * self._listed_at or demand.temporaries.high:
                self._listed_at, self._listing = total.best, self._list(account, demand)
            self._journal.note("peak", **_figures(account, demand), **self._listing)

    def note_overflow(self, account: Account, demand: Demand, message: str) -> None:
        facts = _figures(account, demand) | self._list(account, demand)
        self._journal.note("failed", kind="out-of-memory", message=message, **facts)

    def _list(self, account: Account, demand: Demand) -> dict[str, Any]:
        """Arrays of one shape from one line are counted together."""
        with self._lock:
            held = [Listed(one.shape, one.size, one.line, one.name) for one in account.buffers]
        groups: dict[tuple[Shape, str, bool], list[Listed]] = {}
        for one in (*held, *demand.arrays()):
            groups.setdefault((one.shape, one.line, one.is_temporary), []).append(one)
        rows: list[dict[str, Any]] = [
            {
                "shape": str(shape),
                "count": len(group),
                "bytes": sum(one.size for one in group),
                "padding_bytes": sum(one.size - padding.unpadded(shape) for one in group),
                "name": max(one.name for one in group),
                "line": line,
                "is_temporary": is_temporary,
            }
            for (shape, line, is_temporary), group in groups.items()
        ]
        rows.sort(key=lambda row: (-row["bytes"], row["shape"], row["line"]))
        return {
            "arrays": rows[:_LISTED_ARRAYS],
            "padding_bytes": sum(row["padding_bytes"] for row in rows),
            "most_padded": max(rows, key=lambda row: row["padding_bytes"], default=None),
        }


def _total(account: Account, demand: Demand) -> Range:
    return Range(*(account.used + demand.outputs + more for more in demand.temporaries))


def _figures(account: Account, demand: Demand) -> dict[str, Any]:
    total = _total(account, demand)
    return {
        "during": demand.during,
        "line": demand.line,
        "bytes": total.best,
        "low_bytes": total.low,
        "high_bytes": total.high,
        "parts": {
            "arguments": demand.arguments,
            "temporaries": demand.temporaries.best,
            "outputs": demand.outputs,
            "other": max(0, account.used - demand.arguments),
        },
    }
