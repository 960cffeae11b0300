"""The built-in engine: bubblewrap, itself a pinned download, so that certifying needs no daemon."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tpuenv._internal.archive import folder
from tpuenv._internal.archive.entries import from_tar
from tpuenv._internal.cache import disk_space, inventory
from tpuenv._internal.debian.unpack import payload
from tpuenv._internal.engines import overlays
from tpuenv._internal.engines.base import Container, Unavailable
from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.model.manifest import Deb
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import Image, Layer, environment
from tpuenv._internal.utils import files, parallel, process, ui
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import OutsideError

_NETWORK_FILES = ("/etc/hosts", "/etc/resolv.conf")
_LOOPBACK_ONLY = b"127.0.0.1 localhost\n::1 localhost\n"
_OWN_NAMESPACES = ["--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session"]
_NO_NETWORK = ["--unshare-net", "--unshare-uts", "--hostname", "localhost"]
# Root could otherwise mount a read-only folder again, to write to it.
_NO_CAPABILITIES = ["--cap-drop", "ALL"]
_IGNORE_TERMINAL_SIGNALS = ["/bin/sh", "-c", 'trap "" INT HUP; exec "$@"', "sh"]


def _isolation() -> list[str]:
    as_root = [] if os.geteuid() == 0 else ["--unshare-user", "--uid", "0", "--gid", "0"]
    return [*as_root, *_OWN_NAMESPACES]


@contextmanager
def _root(image: Image) -> Iterator[Path]:
    with image.cache.scratch() as root:
        assemble(image, root)
        for name in ("proc", "dev", "sys", "tmp", "root"):
            (root / name).mkdir(exist_ok=True)
        files.write(root / "etc/hosts", _LOOPBACK_ONLY)
        files.write(root / "etc/resolv.conf", b"")
        yield root


def assemble(image: Image, root: Path) -> None:
    """Fills `root` with the image's files. Each layer is unpacked once, and hard links do the rest.

    It shares its files with the cache, so it may only be mounted read-only.
    """
    largest_first = sorted(image.layers, key=lambda layer: -layer.size)
    found = parallel.each(lambda layer: image.cache.find_tree(layer.digest), largest_first, parallel.cores())
    if missing := [layer for layer, tree in zip(largest_first, found, strict=True) if tree is None]:
        disk_space.require(image.cache, "Unpacking the image", sum(layer.unpacked_size for layer in missing))
        size = sum(layer.size for layer in missing)
        with ui.progress(f"Unpacking {ui.count(len(missing), 'layer')}", size) as advance:

            def unpack(layer: Layer) -> None:
                _unpack(image, layer)
                advance(layer.size)

            parallel.each(unpack, missing, parallel.cores())
    for layer in image.layers:
        folder.overlay(str(image.cache.path("trees", layer.digest)), str(root))
    (root / inventory.NAME).unlink(missing_ok=True)


def _unpack(image: Image, layer: Layer) -> None:
    def fill(tree: Path) -> None:
        with image.members(layer) as archive:
            folder.write(from_tar(archive), tree)

    pins = (*image.lock.conda, *image.lock.wheels)
    image.cache.tree(layer.digest, fill, [pin.sha256 for pin in pins if pin.layer == layer.name])


def _variables(image: Image, container: Container) -> list[str]:
    env = {"HOME": "/root"} | environment(image.lock) | dict(container.env)
    # As under Docker, an inherited variable replaces the image's own.
    names = [name for name in env if name not in container.inherited]
    return [argument for name in names for argument in ("--setenv", name, env[name])]


def _bind(mount: Mount) -> list[str]:
    return ["--ro-bind" if mount.read_only else "--bind", mount.source, mount.target]


def arguments(root: Path, container: Container) -> list[str]:
    # bubblewrap makes the mount points before the root turns read-only.
    found = [*_isolation(), "--bind" if container.mounts else "--ro-bind", str(root), "/"]
    found += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys"]
    found += ["--chdir", container.folder]
    for node in container.tpu.nodes if container.tpu else ():
        found += ["--dev-bind", node, node]
    if container.network == "none" and not container.tpu:
        return found + _NO_NETWORK
    for path in _NETWORK_FILES:
        found += ["--ro-bind-try", path, path]
    return found


class Sandbox:
    name = "sandbox"

    def __init__(self, pins: Sequence[Deb], store: Store) -> None:
        store.fetch_all(pins)
        self._cache = store.cache

        def fill(root: Path) -> None:
            for pin in pins:
                folder.write(payload(store.fetch(pin)), root)

        tools = store.cache.tree(files.digest(files.canonical([pin.sha256 for pin in pins])), fill)
        libraries = f"{tools}/usr/lib/x86_64-linux-gnu"
        # Started through its own loader, our bubblewrap needs nothing of the host. Some systems let only
        # their own bubblewrap make namespaces, so that one is the second choice.
        choices = [
            [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", libraries, f"{tools}/usr/bin/bwrap"]
        ]
        if installed := shutil.which("bwrap"):
            choices.append([installed])
        reason = ""
        for command in choices:
            trial = [*command, *_isolation(), "--unshare-net", "--ro-bind", "/", "/", "--proc", "/proc"]
            try:
                process.run([*trial, "true"])
            except OutsideError as error:
                reason = reason or error.message.splitlines()[-1]
            else:
                self._command = command
                self.version = process.run([*command, "--version"]).stdout.decode().strip()
                return
        raise Unavailable(
            f"The sandbox can't make namespaces here ({reason}).",
            "Run as root, or allow user namespaces "
            "(on Ubuntu 24.04: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0).",
        )

    def run(self, image: Image, container: Container, writable: Mapping[Path, str] | None = None) -> Outcome:
        with _root(image) as root:
            options = [*arguments(root, container), *_variables(image, container)]
            options += ["--tmpfs", "/tmp", "--tmpfs", "/root"]
            for outside, inside in (writable or {}).items():
                options += ["--bind", str(outside), inside, *_NO_CAPABILITIES]
            return self._start(options, container, {})

    @contextmanager
    def job_command(self, image: Image, container: Container, *, terminal: bool) -> Iterator[list[str]]:
        """Gives the command for a user's own job, which works until the block ends.

        The job can write only to its mounts.
        """
        with _root(image) as root:
            options = [*arguments(root, container), *_variables(image, container)]
            if terminal:
                # A shell needs the terminal's session, to have jobs of its own.
                options.remove("--new-session")
            # An outer mount would hide one that came before it.
            for mount in sorted(container.mounts, key=lambda mount: mount.target.count("/")):
                options += _bind(mount)
            sandbox = [*self._command, *options, "--remount-ro", "/dev", "--remount-ro", "/", "--"]
            # Ctrl-C or a lost terminal would end bubblewrap, and so kill the job with no warning. So
            # bubblewrap ignores both, and `env` lets the job see Ctrl-C again.
            job = ["/usr/bin/env", "--default-signal=INT", "--", *container.command]
            yield [*_IGNORE_TERMINAL_SIGNALS, *sandbox, *job]

    def confining(self, readable: Sequence[Path], writable: Sequence[Path]) -> list[str]:
        """Gives the start of a command that sees only these paths of this machine, and has no network."""
        options = [*_isolation(), *_NO_NETWORK, *_NO_CAPABILITIES]
        options += ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp"]
        for flag, paths in (("--ro-bind", readable), ("--bind", writable)):
            for path in paths:
                options += [flag, str(path), str(path)]
        return [*self._command, *options, "--"]

    def run_here(self, container: Container, env: Mapping[str, str], optional: Sequence[str]) -> Outcome:
        """Runs a command on this machine's own files, which are read-only but for the mounts.

        A folder in `optional` stays read-only where its writes can't be discarded.
        """
        options = [*_OWN_NAMESPACES, *_NO_NETWORK, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
        return self._start([*options, "--chdir", container.folder], container, env, optional)

    def _start(
        self, options: list[str], container: Container, env: Mapping[str, str], optional: Sequence[str] = ()
    ) -> Outcome:
        with overlays.prepared(container.mounts, self._cache) as discarded:
            for mount in container.mounts:
                if mount in discarded:
                    options += ["--bind-try", str(discarded[mount].merged), mount.target]
                else:
                    options += _bind(mount)
            mounting = overlays.mounting(list(discarded.values()), optional)
            command = [*mounting, *self._command, *options, "--remount-ro", "/", "--", *container.command]
            outcome = process.watch(command, env)
        if mounting and outcome.status == overlays.REFUSED:
            raise overlays.CannotDiscard(process.tail(outcome.stderr, 1))
        return outcome
