"""Docker's own command line, which has the user's logins, and can be called through sudo."""

import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tpuenv._internal.engines import loading, podman
from tpuenv._internal.engines.base import Container, Unavailable, flags
from tpuenv._internal.oci.image import Image
from tpuenv._internal.oci.reference import Reference
from tpuenv._internal.utils import process, ui
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import OutsideError

OWN_FAILURE = 125
_READ_ONLY_DEV = "--tmpfs=/dev:ro,dev,mode=755"


@dataclass(frozen=True)
class Client:
    sudo: bool = False
    name: ClassVar[str] = "Docker"
    read_only: ClassVar[tuple[str, ...]] = ("--read-only",)
    """The flags that make the image read-only, and add no folder that ends with the container."""

    def command(self, *words: str, passing: Iterable[str] = ()) -> list[str]:
        """Gives the command line. `passing` names the variables that Docker takes from our environment."""
        if not self.sudo:
            return ["docker", *words]
        if names := ",".join(passing):
            return ["sudo", f"--preserve-env={names}", "docker", *words]
        return ["sudo", "docker", *words]

    def version(self) -> str:
        if not shutil.which("docker"):
            raise Unavailable("Docker is not installed.", "Install it; Cloud TPU VMs come with it.")
        done = process.run(self.command("version", "--format={{.Server.Version}}"), check=False)
        if done.returncode and b"permission denied" in done.stderr.lower():
            raise Unavailable(
                "Docker's socket may not be used by this user.", "Add --sudo, or join the `docker` group."
            )
        if done.returncode:
            raise Unavailable("No Docker engine answers.", "Start one, or set DOCKER_HOST.")
        return done.stdout.decode().strip()

    def run_flags(self, as_user: bool) -> list[str]:
        """Gives what this program's `run` needs, beyond the flags that all take."""
        return []

    def read_only_dev(self) -> list[str]:
        """Gives the flags that keep root from writing in /dev. A new /dev needs a new /dev/pts too."""
        devpts = "volume-opt=type=devpts,volume-opt=device=devpts,volume-opt=o=ptmxmode=666"
        return [_READ_ONLY_DEV, f"--mount=type=volume,target=/dev/pts,volume-nocopy,{devpts}"]

    def _pull_flags(self, image: Reference) -> list[str]:
        return []

    def load(self, image: Image) -> None:
        """Makes `image.tag` this image."""
        for identity in image.identities:
            if process.run(self.command("tag", identity, image.tag), check=False).returncode == 0:
                return
        chunks, _ = loading.archive(image, self.version())
        ui.say(f"Loading {image.tag} into Docker")
        with image.cache.scratch() as scratch:
            with (scratch / "image.tar").open("wb") as archive:
                archive.writelines(chunks)
            process.run(self.command("load", f"--input={scratch}/image.tar"))

    def pull(self, image: Reference) -> None:
        if process.run(self.command("image", "inspect", str(image)), check=False).returncode == 0:
            return
        progress = process.STDERR if ui.stream() is sys.stderr else subprocess.DEVNULL
        try:
            process.run(self.command("pull", *self._pull_flags(image), str(image)), stdout=progress)
        except OutsideError as error:
            hint = f"Check the disk, and `{' '.join(self.command('login', image.host))}`."
            # An engine that doesn't know zstd takes such a layer for a plain tar.
            if "invalid tar header" in error.message:
                hint = f"If it has zstd layers, use Podman, or Docker {loading.ZSTD_SINCE} or later."
            raise OutsideError(error.message, hint) from None

    def run(self, image: Reference, container: Container) -> Outcome:
        self.pull(image)
        name = f"tpuenv-{secrets.token_hex(6)}"
        words = ["run", f"--name={name}", *flags(container), str(image), *container.command]
        try:
            outcome = process.watch(self.command(*words))
        finally:
            # A container outlives a client that is killed, and would go on holding the TPU.
            process.run(self.command("rm", "--force", name), check=False)
        if outcome.status == OWN_FAILURE:
            raise OutsideError(f"Docker can't run the image: {process.tail(outcome.stderr, 3)}")
        return outcome


@dataclass(frozen=True)
class PodmanClient(Client):
    """Podman takes Docker's command lines, with a few flags more."""

    name: ClassVar[str] = "Podman"
    read_only: ClassVar[tuple[str, ...]] = ("--read-only", "--read-only-tmpfs=false")

    def command(self, *words: str, passing: Iterable[str] = ()) -> list[str]:
        return ["podman", *words]

    def version(self) -> str:
        version = podman.Podman().version
        # With no init, a job is process 1, and never gets a SIGTERM that it has no handler for.
        if not (shutil.which("catatonit") or any(Path("/usr").glob("lib*/podman/catatonit"))):
            raise Unavailable("Podman lacks its init, catatonit.", "Install that.")
        return version

    def run_flags(self, as_user: bool) -> list[str]:
        flags = [*podman.own_limits(), "--security-opt=label=disable"]
        # Without root, Podman would give the user's id to another user, who can't write the user's files.
        if os.geteuid() != 0:
            flags.append("--group-add=keep-groups")
            if as_user:
                flags.append("--userns=keep-id")
        return flags

    def read_only_dev(self) -> list[str]:
        # Without root, Podman passes each chip as a mount, which it would drop along with its own /dev.
        if os.geteuid() != 0:
            return []
        return [_READ_ONLY_DEV, "--mount=type=devpts,target=/dev/pts"]

    def _pull_flags(self, image: Reference) -> list[str]:
        """Docker allows plain HTTP for a registry on this machine, and Podman must be told to."""
        from tpuenv._internal.network.http import is_loopback

        return ["--tls-verify=false"] if is_loopback(f"//{image.host}") else []

    def load(self, image: Image) -> None:
        podman.Podman().load(image)
