"""Docker's own command line, which has the user's logins, and can be called through sudo."""

import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from tpuenv._formats.oci import layout
from tpuenv._formats.oci.image import Image
from tpuenv._formats.oci.reference import Reference
from tpuenv._ground.util import process, ui
from tpuenv._ground.util.process import Outcome
from tpuenv._means.engines.base import Container, Unavailable, flags
from tpuenv.errors import OutsideError

OWN_FAILURE = 125


@dataclass(frozen=True)
class Client:
    sudo: bool = False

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

    def load(self, image: Image) -> None:
        """Makes `image.tag` this image."""
        for identity in image.identities:
            if process.run(self.command("tag", identity, image.tag), check=False).returncode == 0:
                return
        ui.say(f"Loading {image.tag} into Docker")
        with image.cache.scratch() as scratch:
            with (scratch / "image.tar").open("wb") as archive:
                archive.writelines(layout.archive(image))
            process.run(self.command("load", f"--input={scratch}/image.tar"))

    def pull(self, image: Reference) -> None:
        if process.run(self.command("image", "inspect", str(image)), check=False).returncode == 0:
            return
        progress = process.STDERR if ui.stream() is sys.stderr else subprocess.DEVNULL
        try:
            process.run(self.command("pull", str(image)), stdout=progress)
        except OutsideError as error:
            hint = f"Check the disk, and `{' '.join(self.command('login', image.host))}`."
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
