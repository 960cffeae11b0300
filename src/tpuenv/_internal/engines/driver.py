"""Runs images under Docker or Podman, whose command lines take the same flags but for a few.

A command line has the user's logins, works through sudo, and can be printed or sent to another machine.
"""

import os
import re
import secrets
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from tpuenv._internal.engines import overlays, users
from tpuenv._internal.engines.base import OWN_FAILURE, Container, Unavailable
from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.engines.overlays import Overlay
from tpuenv._internal.engines.users import RunAs
from tpuenv._internal.oci import layout
from tpuenv._internal.oci.image import Image
from tpuenv._internal.oci.reference import Reference
from tpuenv._internal.utils import process, ui
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import OutsideError

ZSTD_SINCE = 23
_CANNOT_INVOKE = 126
_CONNECT_SECONDS, _LOAD_SECONDS = 30, 3600
READ_ONLY_DEV = "--tmpfs=/dev:ro,dev,mode=755"


def _csv_field(text: str) -> str:
    if not re.search('[",\r\n]', text):
        return text
    return '"' + text.replace('"', '""') + '"'


def _mount_flag(*fields: str) -> str:
    """Both engines read the value of `--mount` as a line of CSV."""
    return "--mount=" + ",".join(map(_csv_field, fields))


class Driver(ABC):
    name: str
    version = ""
    is_rootless = False
    """The engine runs as the user, so root in its containers is that user."""
    read_only: Sequence[str] = ("--read-only",)
    """These flags make the image read-only, and add no folder that ends with the container."""
    _remove: Sequence[str]
    _error_prefix: bytes
    _overlay_error: bytes

    def connect(self, *, needs_init: bool = False) -> None:
        """Learns the engine's version, and raises `Unavailable` if the engine doesn't work here."""
        if not shutil.which(self.name):
            raise Unavailable(f"{self.name.title()} is not installed.", "Install it.")
        if not self.version:
            self.version = self._ask_version()
            self.learn_whether_rootless()

    def command(self, *arguments: str, inherited: Iterable[str] = ()) -> list[str]:
        """Gives a command line. `inherited` names the variables that it needs from our environment."""
        return [self.name, *arguments]

    def flags(self, container: Container, discarded: Mapping[Mount, Overlay] | None = None) -> list[str]:
        """Gives the flags of `run` that describe the container."""
        flags = ["--shm-size=16g"]
        if container.tpu or container.network == "host":
            flags.append("--network=host")
        elif container.network == "none":
            # Programs look up their host's name, and with no network only this one is known.
            flags += ["--network=none", "--hostname=localhost"]
        if container.tpu:
            # A rootless engine can't raise the limit, and would refuse to start the container.
            if not self.is_rootless:
                flags.append("--ulimit=memlock=-1:-1")
            # vfio chips are known to work with their device nodes alone, and /dev/accel chips are not.
            if any(node.startswith("/dev/vfio") for node in container.tpu.nodes):
                flags += ["--cap-add=SYS_RESOURCE", *(f"--device={node}" for node in container.tpu.nodes)]
            else:
                flags.append("--privileged")
        for mount in container.mounts:
            if discarded and mount in discarded:
                flags.append(self._overlay_flag(discarded[mount], mount.target))
            else:
                mode = ["readonly"] if mount.read_only else []
                flags.append(
                    _mount_flag("type=bind", f"source={mount.source}", f"target={mount.target}", *mode)
                )
        if container.mounts:
            flags.append(f"--workdir={container.folder}")
        flags += [f"--env={name}={value}" for name, value in container.env.items()]
        return flags + [f"--env={name}" for name in container.inherited]

    def as_user(self, uid: int, gid: int, groups: Sequence[int]) -> RunAs:
        """Runs a command so that this user of the host owns what it writes."""
        return RunAs(["--user=0:0"]) if self.is_rootless else users.by_ids(uid, gid, groups)

    def as_root(self) -> RunAs:
        return RunAs()

    def load(self, image: Image) -> str:
        """Makes `image.tag` name this image, and gives the image's id."""
        self.connect()
        # Podman loses an image's names if two commands change them at once.
        with image.cache.lock(self.name, image.digest):
            if not (identity := self._find(image)):
                self._send(image)
                if not (identity := self._find(image)):
                    raise OutsideError(f"{self.name.title()} doesn't have the image that it was sent.")
            process.run(self.command("tag", identity, image.tag))
        return identity

    def _find(self, image: Image) -> str | None:
        return next(filter(self._has, image.identities), None)

    def _has(self, image: str) -> bool:
        return process.run(self.command("image", "inspect", image), check=False).returncode == 0

    def pull(self, image: Reference) -> str:
        """Pulls the image unless the engine has it, and gives its name."""
        if self._has(str(image)):
            return str(image)
        progress = process.STDERR if ui.stream() is sys.stderr else subprocess.DEVNULL
        try:
            process.run(self.command("pull", *self._pull_flags(image), str(image)), stdout=progress)
        except OutsideError as error:
            hint = f"Check the disk, and `{' '.join(self.command('login', image.host))}`."
            # An engine that doesn't know zstd takes such a layer for a plain tar.
            if "invalid tar header" in error.message:
                hint = f"If it has zstd layers, use Podman, or Docker {ZSTD_SINCE} or later."
            raise OutsideError(error.message, hint) from None
        return str(image)

    def run(self, image: Image | Reference, container: Container) -> Outcome:
        """Runs a container to its end. A published image is pulled, and a built one is loaded."""
        if isinstance(image, Reference):
            return self._run(self.pull(image), container, {})
        with overlays.prepared(container.mounts, image.cache) as discarded:
            return self._run(self.load(image), container, discarded)

    def _run(self, image: str, container: Container, discarded: Mapping[Mount, Overlay]) -> Outcome:
        name = f"tpuenv-{secrets.token_hex(6)}"
        user = self._as_owner() if container.mounts else RunAs()
        flags = [f"--name={name}", *self.flags(container, discarded), *user.flags]
        try:
            outcome = process.watch(self.command("run", *flags, image, *user.wrapper, *container.command))
        finally:
            # A container outlives a client that is killed, and would go on holding the TPU.
            process.run(self.command(*self._remove, name), check=False)
        has_complained = outcome.status != 0 and outcome.stderr.startswith(self._error_prefix)
        if not (has_complained or outcome.status in (OWN_FAILURE, _CANNOT_INVOKE)):
            return outcome
        for line in outcome.stderr.splitlines():
            if discarded and self._overlay_error in line:
                reason = process.tail(line).rpartition(": ")[2].rstrip(".")
                raise overlays.CannotDiscard(f"{self.name.title()} can't mount an overlay ({reason})")
        raise OutsideError(
            f"{self.name.title()} can't run the image: {process.tail(outcome.stderr, 3)}",
            "Check the engine and its disk space. A target can also run with --engine sandbox.",
        )

    def _pull_flags(self, image: Reference) -> list[str]:
        return []

    def _as_owner(self) -> RunAs:
        """Runs a command as the user who owns the mounted folders."""
        return RunAs()

    @abstractmethod
    def learn_whether_rootless(self) -> None:
        """Sets `is_rootless`. An engine that doesn't answer counts as the usual kind."""

    @abstractmethod
    def read_only_dev(self) -> list[str]:
        """Gives the flags that keep root from writing in /dev. A new /dev needs a new /dev/pts too."""

    @abstractmethod
    def _ask_version(self) -> str: ...

    @abstractmethod
    def _send(self, image: Image) -> None: ...

    @abstractmethod
    def _overlay_flag(self, overlay: Overlay, target: str) -> str: ...


class Docker(Driver):
    name = "docker"
    _remove = ("rm", "--force", "--volumes")
    _error_prefix, _overlay_error = b"docker: ", b"failed to mount local volume"

    def __init__(self, sudo: bool = False) -> None:
        self._sudo = sudo

    def command(self, *arguments: str, inherited: Iterable[str] = ()) -> list[str]:
        if not self._sudo:
            return ["docker", *arguments]
        if names := ",".join(inherited):
            return ["sudo", f"--preserve-env={names}", "docker", *arguments]
        return ["sudo", "docker", *arguments]

    def flags(self, container: Container, discarded: Mapping[Mount, Overlay] | None = None) -> list[str]:
        declared = container.tpu.declared(container.env) if container.tpu and self.is_rootless else None
        if declared and declared.hosts > 1:
            raise OutsideError(
                f"Docker is rootless, so the other hosts of this {declared.accelerator_type} can't reach it.",
                "Use --engine sandbox or podman for a target, or --sudo for a published image.",
            )
        return super().flags(container, discarded)

    def read_only_dev(self) -> list[str]:
        devpts = "volume-opt=type=devpts,volume-opt=device=devpts,volume-opt=o=ptmxmode=666"
        return [READ_ONLY_DEV, f"--mount=type=volume,target=/dev/pts,volume-nocopy,{devpts}"]

    def _ask_version(self) -> str:
        # sudo may wait for a password.
        timeout = None if self._sudo else _CONNECT_SECONDS
        try:
            done = process.run(self.command("version", "--format={{.Server.Version}}"), timeout=timeout)
        except OutsideError as error:
            if "permission denied" in error.message.lower():
                hint = "Join the `docker` group, or add --sudo to `run` or to `certify` of a published image."
                raise Unavailable("Docker's socket may not be used by this user.", hint) from None
            raise Unavailable("No Docker engine answers.", "Start one, or set DOCKER_HOST.") from None
        return done.stdout.decode().strip()

    def _send(self, image: Image) -> None:
        chunks, size = docker_archive(image, self.version)
        with ui.progress(f"Loading {image.tag} into Docker", size) as advance:

            def counted() -> Iterator[bytes]:
                for chunk in chunks:
                    advance(len(chunk))
                    yield chunk

            if self._sudo or not self._stream(counted()):
                with image.cache.scratch() as scratch:
                    with (scratch / "image.tar").open("wb") as archive:
                        archive.writelines(counted())
                    process.run(self.command("load", f"--input={scratch}/image.tar"))

    def _stream(self, archive: Iterator[bytes]) -> bool:
        """Loads through Docker's SDK, which needs no copy on disk. Gives False if the SDK can't connect."""
        # The SDK takes long to import, and an image that is already loaded doesn't need it.
        import docker
        from docker.errors import DockerException
        from requests import RequestException

        # The SDK must reach the same daemon as the command line, which may follow a context.
        query = self.command("context", "inspect", "--format={{.Endpoints.docker.Host}}")
        if not (host := process.run(query, check=False).stdout.decode().strip()):
            return False
        try:
            client = docker.from_env(environment=os.environ | {"DOCKER_HOST": host}, timeout=_LOAD_SECONDS)
        except DockerException:
            return False
        try:
            client.images.load(archive)  # type: ignore[arg-type]
        except (DockerException, RequestException) as error:
            raise OutsideError(
                f"Docker failed while loading the image: {getattr(error, 'explanation', None) or error}",
                "Check the engine and its disk space, or use --engine sandbox.",
            ) from None
        return True

    def _overlay_flag(self, overlay: Overlay, target: str) -> str:
        options = ["volume-opt=type=overlay", "volume-opt=device=overlay", f"volume-opt=o={overlay.options}"]
        return _mount_flag("type=volume", f"target={target}", "volume-nocopy", *options)

    def _as_owner(self) -> RunAs:
        return self.as_user(os.getuid(), os.getgid(), os.getgroups())

    def learn_whether_rootless(self) -> None:
        # sudo reaches root's engine.
        if not self._sudo:
            with suppress(OutsideError):
                done = process.run(
                    self.command("info", "--format={{.SecurityOptions}}"), timeout=_CONNECT_SECONDS
                )
                self.is_rootless = b"name=rootless" in done.stdout


def docker_archive(image: Image, version: str) -> tuple[Iterator[bytes], int]:
    """Gives the stream that a Docker of this version can load, and the size of the layers in it."""
    major = re.match(r"\d+", version)
    # Podman also answers at Docker's socket, with versions like 4.3.1. Docker's began again at 17.
    lacks_zstd = major and 17 <= int(major[0]) < ZSTD_SINCE
    if image.lock.compression == "gzip" or not lacks_zstd:
        return layout.archive(image), image.size
    ui.warn(
        f"{image.name} has zstd layers, which Docker reads from version {ZSTD_SINCE} on. "
        f"This one, {version}, gets them decompressed, and could not pull the image from a registry."
    )
    return layout.decompressed_archive(image), sum(layer.unpacked_size for layer in image.layers)
