"""Discards a container's writes. The kernel's overlay file system sends them to a scratch folder."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.engines.mounts import Mount
from tpuenv.errors import OutsideError

_SCRIPT = Path(__file__).parent / "inside/mount_overlays.py"
#: The script ends with this status when the system refuses it.
REFUSED = 120


class CannotDiscard(OutsideError):
    """This system doesn't let us throw a program's writes away."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"What the program writes can't be thrown away here: {reason.strip().rstrip('.')}.",
            "Try another --engine, or run as root. --unconfined lets it write to your real files.",
        )


@dataclass(frozen=True)
class Overlay:
    source: str
    scratch: Path

    @property
    def lower(self) -> Path:
        """This links to the source, whose own name may hold commas and colons, which separate options."""
        return self.scratch / "lower"

    @property
    def merged(self) -> Path:
        return self.scratch / "merged"

    @property
    def options(self) -> str:
        base = re.sub(r"[\\,:]", r"\\\g<0>", str(self.scratch))
        return f"lowerdir={base}/lower,upperdir={base}/changes/upper,workdir={base}/changes/work"


@contextmanager
def prepared(mounts: Sequence[Mount], cache: Cache) -> Iterator[dict[Mount, Overlay]]:
    """Makes the scratch folders for the mounts whose writes are discarded."""
    area = cache.path("tmp", "")
    with tempfile.TemporaryDirectory(prefix="tpuenv-", dir=area, ignore_cleanup_errors=True) as scratch:
        found = {}
        for number, mount in enumerate(mount for mount in mounts if mount.discarded):
            overlay = found[mount] = Overlay(mount.source, Path(scratch, str(number)))
            for name in ("changes/upper", "changes/work", "merged"):
                (overlay.scratch / name).mkdir(parents=True)
            overlay.lower.symlink_to(mount.source)
        try:
            yield found
        finally:
            # The kernel leaves a folder that nobody may read, which can be removed but not walked.
            for overlay in found.values():
                with suppress(OSError):
                    (overlay.scratch / "changes/work/work").rmdir()


def mounting(overlays: Sequence[Overlay], optional: Sequence[str] = ()) -> list[str]:
    """Gives the arguments to put before a command, so that it finds each overlay at its `merged`.

    A source in `optional` that can't have an overlay is left with nothing there.
    """
    wanted = [[str(overlay.scratch), overlay.source, overlay.source in optional] for overlay in overlays]
    return [sys.executable, "-IS", str(_SCRIPT), json.dumps(wanted)] if wanted else []


def with_inner_disks(mounts: Sequence[Mount]) -> list[Mount]:
    """Adds, read-only, each disk that is mounted inside an overlay's folder, since the overlay hides it.

    In the result, an outer mount comes before those inside it.
    """
    points = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        escaped = line.split()[4]
        points.append(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped)))
    found = {mount.target: mount for mount in mounts}
    for mount in (mount for mount in mounts if mount.discarded):
        inside = [point for point in points if point.startswith(f"{mount.source}/") and os.path.exists(point)]
        for point in inside:
            if not any(point.startswith(f"{other}/") for other in inside):
                target = mount.target + point.removeprefix(mount.source)
                found.setdefault(target, Mount(point, target, read_only=True))
    return sorted(found.values(), key=lambda mount: mount.target.count("/"))


def kept(mounts: Sequence[Mount]) -> list[Mount]:
    """Gives the same mounts, but with their writes kept."""
    return [replace(mount, discarded=False) for mount in mounts]
