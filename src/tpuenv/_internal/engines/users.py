"""Makes a container's command run as a user of the host, whatever that user's ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

LARGEST_ID = 2**31 - 1
"""Docker and Podman refuse a larger uid or gid. Linux allows one, and Google's OS Login gives some."""


@dataclass(frozen=True)
class RunAs:
    flags: Sequence[str] = ()
    """These are flags of the engine's `run`."""
    wrapper: Sequence[str] = ()
    """These words go before the container's command."""


def setpriv(uid: object, gid: object, groups: Iterable[int] = ()) -> list[str]:
    """Gives the words with which root runs a command as this user. Every image has the program."""
    listed = ",".join(map(str, groups))
    group_flag = f"--groups={listed}" if listed else "--clear-groups"
    return ["/usr/bin/setpriv", f"--reuid={uid}", f"--regid={gid}", group_flag, "--"]


def are_too_large(*ids: int) -> bool:
    return max(ids) > LARGEST_ID


def by_ids(uid: int, gid: int, groups: Sequence[int]) -> RunAs:
    """Takes the user's own ids, for an engine that runs as root."""
    if are_too_large(uid, gid, *groups):
        return RunAs(["--user=0:0"], setpriv(uid, gid, groups))
    return RunAs([f"--user={uid}:{gid}", *(f"--group-add={group}" for group in groups)])
