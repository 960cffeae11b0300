"""What a lock file says, whichever tool wrote it."""

from dataclasses import dataclass

from tpuenv._internal.requirements import addresses, conditions

MAX_CHARACTERS = 32 << 20


@dataclass(frozen=True)
class Selection:
    """The part of a lock that is installed."""

    package: str = ""
    """The member of a workspace, or `*` for all."""
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    dependencies: bool = True
    has_project: bool = False
    """Whether the project's own file is beside the lock."""


@dataclass(frozen=True)
class Locked:
    name: str
    version: str
    """It is empty if the lock doesn't say which of several applies."""
    marker: str = ""
    place: str = ""
    """Its address or path, where it is from no index, or the lock doesn't say from which."""
    index: str = ""
    ref: str = ""
    """The branch, tag or commit that was asked for, of a git source."""
    is_of_index: bool = False
    """Whether `place` is a file that some index listed."""

    @property
    def is_private(self) -> bool:
        return self.is_of_index or bool(self.index and not addresses.is_public(self.index))

    @property
    def line(self) -> str:
        if self.place:
            return conditions.marked(f"{self.name} @ {self.place}", self.marker)
        # A local version, like 2.8.0+cpu, names a build that only its own index has.
        version = self.version if self.is_private else self.version.partition("+")[0]
        return conditions.marked(f"{self.name}=={version}" if version else self.name, self.marker)
