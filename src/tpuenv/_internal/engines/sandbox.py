"""The built-in engine: bubblewrap, itself a pinned download, so that certifying needs no daemon."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tpuenv._internal.archive import folder
from tpuenv._internal.archive.entries import from_tar
from tpuenv._internal.cache import disk_space, inventory
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.debian.unpack import payload
from tpuenv._internal.engines import bubblewrap, overlays
from tpuenv._internal.engines.base import Container, Unavailable
from tpuenv._internal.engines.bubblewrap import NO_NETWORK, OWN_NAMESPACES, Unpacked, isolation
from tpuenv._internal.model.manifest import Deb
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import Image, Layer, environment
from tpuenv._internal.utils import files, parallel, process, ui, watching
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import OutsideError

_LOOPBACK_ONLY = b"127.0.0.1 localhost\n::1 localhost\n"
# Root could otherwise mount a read-only folder again, to write to it.
_NO_CAPABILITIES = ["--cap-drop", "ALL"]


def _fill(image: Image, root: Path) -> None:
    assemble(image, root)
    for name in ("proc", "dev", "sys", "tmp", "root"):
        (root / name).mkdir(exist_ok=True)
    files.write(root / "etc/hosts", _LOOPBACK_ONLY)
    files.write(root / "etc/resolv.conf", b"")


def _stamped(cache: Cache, key: str, fill: Callable[[Path], None]) -> tuple[str, int]:
    """Gives a sound tree of the cache, and its stamp. Its files are read only if the stamp is a new one."""
    tree = cache.path("trees", key)
    if not tree.is_dir():
        cache.tree(key, fill)
    # The stamp is taken first, so that it can't vouch for damage that was done after the check.
    stamp = 0
    with suppress(OSError):
        stamp = watching.tree_stamp(tree)
    if cache.read_record("runs", key, int) != stamp:
        cache.tree(key, fill)
        if stamp:
            cache.write_record("runs", key, stamp)
    os.utime(tree)
    return str(tree), stamp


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


def arguments(root: Path, container: Container) -> list[str]:
    # bubblewrap makes the mount points before the root turns read-only.
    mode = "--bind" if container.mounts else "--ro-bind"
    return [*isolation(), mode, str(root), "/", *bubblewrap.system(container)]


class Sandbox:
    name = "sandbox"

    def __init__(self, pins: Sequence[Deb], store: Store) -> None:
        store.fetch_all(pins)
        self._cache = store.cache

        def fill(root: Path) -> None:
            for pin in pins:
                folder.write(payload(store.fetch(pin)), root)

        self._tools = files.digest(files.canonical([pin.sha256 for pin in pins])), fill
        tools = store.cache.tree(*self._tools)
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
            trial = [*command, *isolation(), "--unshare-net", "--ro-bind", "/", "/", "--proc", "/proc"]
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
        with image.cache.scratch() as root:
            _fill(image, root)
            options = [*arguments(root, container), *bubblewrap.variables(environment(image.lock), container)]
            options += ["--tmpfs", "/tmp", "--tmpfs", "/root"]
            for outside, inside in (writable or {}).items():
                options += ["--bind", str(outside), inside, *_NO_CAPABILITIES]
            return self._start(options, container, {})

    def unpacked(self, image: Image) -> Unpacked:
        """Lays the image out for users' jobs, in a folder that the cache keeps for the next one."""

        def fill(tree: Path) -> None:
            (tree / "root").mkdir()
            _fill(image, tree / "root")

        key = files.digest(files.canonical(["root", [layer.digest for layer in image.layers]]))
        tree, stamp = _stamped(self._cache, key, fill)
        stamps = dict([(tree, stamp), _stamped(self._cache, *self._tools)])
        return Unpacked(self._command, f"{tree}/root", environment(image.lock), stamps)

    def confining(self, readable: Sequence[Path], writable: Sequence[Path]) -> list[str]:
        """Gives the start of a command that sees only these paths of this machine, and has no network."""
        options = [*isolation(), *NO_NETWORK, *_NO_CAPABILITIES]
        options += ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp"]
        for flag, paths in (("--ro-bind", readable), ("--bind", writable)):
            for path in paths:
                options += [flag, str(path), str(path)]
        return [*self._command, *options, "--"]

    def run_here(self, container: Container, env: Mapping[str, str], optional: Sequence[str]) -> Outcome:
        """Runs a command on this machine's own files, which are read-only but for the mounts.

        A folder in `optional` stays read-only where its writes can't be discarded.
        """
        options = [*OWN_NAMESPACES, *NO_NETWORK, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
        return self._start([*options, "--chdir", container.folder], container, env, optional)

    def _start(
        self, options: list[str], container: Container, env: Mapping[str, str], optional: Sequence[str] = ()
    ) -> Outcome:
        with overlays.prepared(container.mounts, self._cache) as discarded:
            for mount in container.mounts:
                if mount in discarded:
                    options += ["--bind-try", str(discarded[mount].merged), mount.target]
                else:
                    options += bubblewrap.bind(mount)
            mounting = overlays.mounting(list(discarded.values()), optional)
            command = [*mounting, *self._command, *options, "--remount-ro", "/", "--", *container.command]
            outcome = process.watch(command, env)
        if mounting and outcome.status == overlays.REFUSED:
            raise overlays.CannotDiscard(process.tail(outcome.stderr, 1))
        return outcome
