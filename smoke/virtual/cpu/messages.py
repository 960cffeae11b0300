"""What passes between the client and a helper."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from ...xla.options import Options
from ...xla.shapes import Shape

#: The bytes of each device's piece, by the number of the parameter or output.
Arrays = dict[int, list[bytes]]


def most_elements(devices: int) -> int:
    """The size of the largest array that is computed. Each device may hold a copy of it."""
    return min(2**21, 2**26 // devices)


@dataclass(frozen=True)
class Job:
    """A program, with the pieces that each device has of its parameters and outputs."""

    digest: str
    form: str
    code: bytes
    options: Options
    parameters: list[Shape]
    outputs: list[Shape]
    #: In a worker, the one replica that it runs.
    replica: int | None

    @property
    def devices(self) -> int:
        return self.options.replicas * self.options.partitions if self.replica is None else 1


@dataclass(frozen=True)
class HostCall:
    """A host callback, as the channel and the shape of each argument and result."""

    sends: list[tuple[int, Shape]]
    receives: list[tuple[int, Shape]]


@dataclass(frozen=True)
class Plan:
    """The part of a program that can be computed. By default that is nothing."""

    #: The parameters that this part takes.
    parameters: list[int] = field(default_factory=list)
    #: Its outputs, each with the parameters that it depends on.
    needs: dict[int, frozenset[int]] = field(default_factory=dict)
    #: Whether it calls the host, and whether it has collectives with other workers.
    calls: bool = False
    meets_others: bool = False
    #: The callbacks that the rest of the program always makes.
    blind_calls: list[HostCall] = field(default_factory=list)
    #: The other outputs that would be true in a healthy run, like "all gradients are finite".
    likely_true: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Workers:
    """Where the workers of one host meet for a program's collectives."""

    folder: Path
    #: The replicas below this number are on this host.
    present: int
    #: Every worker counts the programs for which it has come.
    meeting: int
