"""Docker, through its SDK."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import docker
import requests
from docker.errors import DockerException, ImageNotFound
from docker.types import DriverConfig, Ulimit
from docker.types import Mount as DockerMount

from tpuenv._internal.engines import loading, overlays
from tpuenv._internal.engines.base import SHARED_MEMORY, Container, Unavailable
from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.oci.image import Image
from tpuenv._internal.utils import ui
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import OutsideError

CONNECT_TIMEOUT = 10
TIMEOUT = 3600
_FAILURES = (DockerException, requests.RequestException)


@contextmanager
def _translated(doing: str) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        reason = getattr(error, "explanation", None) or error
        if "failed to mount local volume" in str(reason):
            raise overlays.CannotDiscard(
                f"Docker can't mount an overlay ({str(reason).split(': ')[-1]})"
            ) from None
        raise OutsideError(
            f"Docker failed while {doing}: {reason}",
            "Check the engine and its free disk, or use --engine sandbox.",
        ) from None


def options(container: Container) -> dict[str, Any]:
    shared = {"environment": dict(container.env), "shm_size": SHARED_MEMORY}
    if container.tpu is None:
        # Programs look up their host's name, and with no network only this one is known.
        return shared | {"network_mode": "none", "hostname": "localhost"}
    return shared | {
        "network_mode": "host",
        "privileged": container.privileged,
        "devices": [f"{node}:{node}:rw" for node in container.tpu.nodes],
        "cap_add": ["SYS_RESOURCE"],
        "ulimits": [Ulimit(name="memlock", soft=-1, hard=-1)],
    }


def _mount(mount: Mount, overlay: overlays.Overlay | None) -> DockerMount:
    if overlay is None:
        return DockerMount(mount.target, mount.source, "bind", read_only=mount.read_only)
    driver = DriverConfig("local", {"type": "overlay", "device": "overlay", "o": overlay.options})
    return DockerMount(mount.target, None, "volume", no_copy=True, driver_config=driver)


class Docker:
    name = "docker"

    def __init__(self) -> None:
        try:
            self.client = docker.from_env(timeout=CONNECT_TIMEOUT)
            self.version = str(self.client.version()["Version"])
        except _FAILURES as error:
            if "Permission denied" in str(error):
                message = "Docker's socket may not be used by this user."
                raise Unavailable(message, "Join the `docker` group.") from None
            raise Unavailable("No Docker engine answers.", "Start one, or set DOCKER_HOST.") from None
        self.client.api.timeout = TIMEOUT

    def _find(self, image: Image) -> str | None:
        for identity in image.identities:
            with suppress(ImageNotFound):
                self.client.images.get(identity)
                return identity
        return None

    def load(self, image: Image) -> str:
        """Makes `image.tag` this image, and gives its id."""
        with _translated("loading the image"):
            if (identity := self._find(image)) is None:
                archive, size = loading.archive(image, self.version)
                with ui.progress(f"Loading {image.tag} into Docker", size) as advance:

                    def stream() -> Iterator[bytes]:
                        for chunk in archive:
                            advance(len(chunk))
                            yield chunk

                    self.client.images.load(stream())  # type: ignore[arg-type]
                if (identity := self._find(image)) is None:
                    raise DockerException("it doesn't have the image that it was sent")
            repository, _, tag = image.tag.partition(":")
            self.client.api.tag(identity, repository, tag)
        return identity

    def run(self, image: Image, container: Container) -> Outcome:
        identity, outcome = self.load(image), Outcome()
        with overlays.prepared(container.mounts, image.cache) as discarded, _translated("running the image"):
            settings = options(container) | self._mounting(container, discarded)
            running = self.client.containers.create(identity, list(container.command), **settings)
            try:
                output = self.client.api.attach(str(running.id), stream=True, logs=True, demux=True)
                running.start()
                for stdout, stderr in output:
                    outcome.stdout += stdout or b""
                    outcome.show(stderr or b"")
                outcome.status = running.wait()["StatusCode"]
            finally:
                running.remove(force=True, v=True)
        return outcome

    def _mounting(self, container: Container, discarded: Mapping[Mount, overlays.Overlay]) -> dict[str, Any]:
        if not container.mounts:
            return {}
        # Where Docker itself runs as the user, root in a container is that user.
        is_rootless = "name=rootless" in (self.client.info().get("SecurityOptions") or ())
        return {
            "mounts": [_mount(mount, discarded.get(mount)) for mount in container.mounts],
            "working_dir": container.folder,
            "user": "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}",
            "group_add": [] if is_rootless else [str(group) for group in os.getgroups()],
        }
