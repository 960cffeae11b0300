"""A computation after fusion: steps that read and write the arrays which are really stored."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ...xla import protos
from ...xla.shapes import Shape


@dataclass(eq=False)
class Array:
    shape: Shape
    #: It is 0 for a view, and for an array in the host's memory.
    size: int
    #: The instruction that gives it. A parameter has none, since its memory is the caller's.
    maker: protos.Instruction | None
    on_host: bool = False
    #: The array whose memory it only shows in another shape, or after a barrier.
    view_of: Array | None = None

    @property
    def owner(self) -> Array:
        return self.view_of or self


class Peak(NamedTuple):
    size: int = 0
    #: What is left when the compiler is short of memory, and recomputes arrays in place of keeping them.
    least: int = 0
    arrays: tuple[Array, ...] = ()
    #: The largest array that is freed before the peak. In a worse order of steps, it would still be there.
    just_missed: int = 0


@dataclass(eq=False)
class Step:
    reads: list[Array]
    writes: list[Array]
    #: For an array that it writes, those that it can overwrite if nothing reads them later.
    may_overwrite: dict[Array, list[Array]] = field(default_factory=dict)
    #: Whether it goes on with the array that it overwrites, as a loop or a scatter does.
    is_update: bool = False
    #: Whether the compiler could run it a second time.
    can_repeat: bool = False
    #: What a loop or a branch needs inside.
    inner: Peak = field(default_factory=Peak)


@dataclass
class Body:
    parameters: list[Array]
    #: Each comes after the steps that it reads from.
    steps: list[Step]
    #: The caller has memory for these.
    results: list[Array]
    #: The parameter whose memory a result takes, after donation or from one turn of a loop to the next.
    replaces: dict[Array, Array] = field(default_factory=dict)
