"""Podman, through its command line."""

import resource
import secrets
import shutil
from pathlib import Path

from tpuenv._internal.engines.base import Container, Unavailable, flags
from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.engines.overlays import CannotDiscard
from tpuenv._internal.oci import layout
from tpuenv._internal.oci.image import Image
from tpuenv._internal.utils import files, process, ui
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import OutsideError

_OWN_FAILURES = (125, 126)


def own_limits() -> list[str]:
    """As root, Podman asks for higher limits than its caller has, which a container or VM may refuse."""
    _, open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    _, processes = resource.getrlimit(resource.RLIMIT_NPROC)
    most = int(Path("/proc/sys/kernel/pid_max").read_text())
    if processes == resource.RLIM_INFINITY or processes > most:
        processes = most
    return [f"--ulimit=nofile={open_files}", f"--ulimit=nproc={processes}"]


def _volume(mount: Mount, link: Path) -> str:
    """Podman can't take a path that holds a colon or a comma, so it is given a link."""
    link.symlink_to(mount.source)
    mode = "ro" if mount.read_only else "rw"
    return f"--volume={link}:{mount.target}:{'O' if mount.discarded else mode}"


class Podman:
    name = "podman"

    def __init__(self) -> None:
        if not shutil.which("podman"):
            raise Unavailable("Podman is not installed.", "Install it.")
        done = process.run(["podman", "info", "--format={{.Version.Version}}"], timeout=60, check=False)
        if done.returncode:
            raise Unavailable(f"Podman doesn't work here: {process.tail(done.stderr, 1)}")
        self.version = done.stdout.decode().strip()

    def load(self, image: Image) -> str:
        identity = files.digest(image.config).removeprefix("sha256:")
        if process.run(["podman", "image", "exists", identity], check=False).returncode:
            ui.say(f"Loading {image.tag} into Podman")
            with image.cache.scratch() as scratch:
                layout.write(image, scratch / "image", link=True)
                process.run(["podman", "pull", "--quiet", f"oci:image:{image.name}"], cwd=scratch)
            process.run(["podman", "untag", identity])
        process.run(["podman", "tag", identity, image.tag])
        return identity

    def run(self, image: Image, container: Container) -> Outcome:
        identity, name = self.load(image), f"tpuenv-{secrets.token_hex(6)}"
        command = ["podman", "run", "--pull=never", f"--name={name}", *own_limits(), *flags(container)]
        with image.cache.scratch() as links:
            if container.mounts:
                command += [_volume(mount, links / str(at)) for at, mount in enumerate(container.mounts)]
                command += [
                    f"--workdir={container.folder}",
                    "--hostname=localhost",
                    "--security-opt=label=disable",
                ]
            try:
                outcome = process.watch([*command, identity, *container.command])
            finally:
                process.run(["podman", "rm", "--force", "--time=0", name], check=False)
        if outcome.status in _OWN_FAILURES or (outcome.status and outcome.stderr.startswith(b"Error:")):
            if b"overlay" in outcome.stderr and any(mount.discarded for mount in container.mounts):
                raise CannotDiscard(process.tail(outcome.stderr, 1))
            raise OutsideError(
                f"Podman can't run the image: {process.tail(outcome.stderr, 3)}", "Use --engine sandbox."
            )
        return outcome
