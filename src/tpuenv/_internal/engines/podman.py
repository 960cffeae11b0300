"""Podman's differences from Docker."""

import os
import resource
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from tpuenv._internal.engines import users
from tpuenv._internal.engines.base import Container, Unavailable
from tpuenv._internal.engines.driver import READ_ONLY_DEV, Driver
from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.engines.overlays import Overlay
from tpuenv._internal.engines.users import RunAs
from tpuenv._internal.network.settings import is_loopback
from tpuenv._internal.oci import layout
from tpuenv._internal.oci.image import Image
from tpuenv._internal.oci.reference import Reference
from tpuenv._internal.utils import process, ui


class Podman(Driver):
    name = "podman"
    read_only = ("--read-only", "--read-only-tmpfs=false")
    _remove = ("rm", "--force", "--time=0")
    _error_prefix, _overlay_error = b"Error:", b"overlay"

    def connect(self, *, needs_init: bool = False) -> None:
        super().connect()
        # With no init, a job is process 1, and never gets a SIGTERM that it has no handler for.
        if needs_init and not (shutil.which("catatonit") or any(Path("/usr").glob("lib*/podman/catatonit"))):
            raise Unavailable("Podman lacks its init, catatonit.", "Install that.")

    def flags(self, container: Container, discarded: Mapping[Mount, Overlay] | None = None) -> list[str]:
        return [*podman_limits(), "--security-opt=label=disable", *super().flags(container, discarded)]

    def learn_whether_rootless(self) -> None:
        self.is_rootless = os.geteuid() != 0

    def as_user(self, uid: int, gid: int, groups: Sequence[int]) -> RunAs:
        if not self.is_rootless:
            return users.by_ids(uid, gid, groups)
        if users.are_too_large(uid, gid):
            return self.as_root()
        # Podman would otherwise give the user's id to another user, who can't write the user's files.
        return RunAs([f"--user={uid}:{gid}", "--userns=keep-id", *self.as_root().flags])

    def as_root(self) -> RunAs:
        return RunAs(["--group-add=keep-groups"] if self.is_rootless else [])

    def read_only_dev(self) -> list[str]:
        # Without root, Podman passes each chip as a mount, which it would drop along with its own /dev.
        if self.is_rootless:
            return []
        return [READ_ONLY_DEV, "--mount=type=devpts,target=/dev/pts"]

    def _ask_version(self) -> str:
        done = process.run(["podman", "info", "--format={{.Version.Version}}"], timeout=60, check=False)
        if done.returncode:
            raise Unavailable(f"Podman doesn't work here: {process.tail(done.stderr, 1)}")
        return done.stdout.decode().strip()

    def _send(self, image: Image) -> None:
        ui.say(f"Loading {image.tag} into Podman")
        # Podman names the image after its folder, so two images must not share that.
        folder = f"tpuenv-{image.digest[-16:]}"
        with image.cache.scratch() as scratch:
            layout.write(image, scratch / folder, link=True)
            process.run(["podman", "pull", "--quiet", f"oci:{folder}"], cwd=scratch)
        # Newer releases give the image no name, so there may be none to remove.
        process.run(["podman", "untag", image.identities[0], f"localhost/{folder}"], check=False)

    def _pull_flags(self, image: Reference) -> list[str]:
        """Docker allows plain HTTP for a registry on this machine, and Podman must be told to."""
        return ["--tls-verify=false"] if is_loopback(f"//{image.host}") else []

    def _overlay_flag(self, overlay: Overlay, target: str) -> str:
        return f"--volume={overlay.lower}:{target}:O"


def podman_limits() -> list[str]:
    """As root, Podman asks for higher limits than its caller has, which a container or VM may refuse."""
    _, open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    _, processes = resource.getrlimit(resource.RLIMIT_NPROC)
    most = int(Path("/proc/sys/kernel/pid_max").read_text())
    if processes == resource.RLIM_INFINITY or processes > most:
        processes = most
    return [f"--ulimit=nofile={open_files}", f"--ulimit=nproc={processes}"]
