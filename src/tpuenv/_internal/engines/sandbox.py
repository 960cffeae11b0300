"""The built-in engine: bubblewrap, itself a pinned download, so that certifying needs no daemon."""

import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from tpuenv._internal.archive import folder
from tpuenv._internal.archive.entries import from_tar
from tpuenv._internal.cache import disk_space, inventory
from tpuenv._internal.debian.unpack import payload
from tpuenv._internal.engines import bubblewrap, overlays
from tpuenv._internal.engines.base import Container, Unavailable
from tpuenv._internal.engines.bubblewrap import NO_NETWORK, OWN_NAMESPACES, Unpacked, isolation
from tpuenv._internal.model.manifest import Deb
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import Image, Layer, environment
from tpuenv._internal.utils import files, parallel, process, ui
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import OutsideError

_LOOPBACK_ONLY = b"127.0.0.1 localhost\n::1 localhost\n"
# Root could otherwise mount a read-only folder again, to write to it.
_NO_CAPABILITIES = ["--cap-drop", "ALL"]


def _fill(image: Image, tree: Path) -> dict[str, int]:
    root = tree / "root"
    root.mkdir()
    (tree / inventory.LINKED).touch()
    crcs = assemble(image, root)
    for name in ("proc", "dev", "sys", "tmp", "root"):
        (root / name).mkdir(exist_ok=True)
    for name, content in {"etc/hosts": _LOOPBACK_ONLY, "etc/resolv.conf": b""}.items():
        files.write(root / name, content)
        crcs.pop(name, None)
    return {f"root/{name}": crc for name, crc in crcs.items()}


def assemble(image: Image, root: Path) -> dict[str, int]:
    """Fills `root` with the image's files, and gives their CRCs.

    They are hard links to the unpacked layers, so `root` may only be mounted read-only.
    """
    largest_first = sorted(image.layers, key=lambda layer: -layer.size)
    digests = image.cache.missing_trees(layer.digest for layer in largest_first)
    if missing := [layer for layer in largest_first if layer.digest in digests]:
        disk_space.require(image.cache, "Unpacking the image", sum(layer.unpacked_size for layer in missing))
        size = sum(layer.size for layer in missing)
        with ui.progress(f"Unpacking {ui.count(len(missing), 'layer')}", size) as advance:

            def unpack(layer: Layer) -> None:
                _unpack(image, layer)
                advance(layer.size)

            parallel.each(unpack, missing, parallel.cores())
    crcs: dict[str, int] = {}
    for layer in image.layers:
        tree = image.cache.path("trees", layer.digest)
        folder.overlay(str(tree), str(root))
        crcs |= inventory.crcs(tree)
    (root / inventory.NAME).unlink(missing_ok=True)
    for layer in image.layers:
        image.cache.note_links(layer.digest)
    return crcs


def _unpack(image: Image, layer: Layer) -> None:
    def fill(tree: Path) -> dict[str, int]:
        with image.members(layer) as archive:
            return folder.write(from_tar(archive), tree)

    pins = (*image.lock.conda, *image.lock.wheels)
    image.cache.tree(layer.digest, fill, [pin.sha256 for pin in pins if pin.layer == layer.name])


class Sandbox:
    name = "sandbox"

    def __init__(self, pins: Sequence[Deb], store: Store) -> None:
        store.fetch_all(pins)
        self._cache = store.cache

        def fill(root: Path) -> None:
            for pin in pins:
                folder.write(payload(store.fetch(pin)), root)

        self._tools = files.digest(files.canonical([pin.sha256 for pin in pins]))
        tools = store.cache.tree(self._tools, fill)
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
        options = [*self.unpacked(image).options(container), "--tmpfs", "/tmp", "--tmpfs", "/root"]
        for outside, inside in (writable or {}).items():
            options += ["--bind", str(outside), inside, *_NO_CAPABILITIES]
        return self._start(options, container, {})

    def unpacked(self, image: Image) -> Unpacked:
        """Lays the image out in one folder, which the cache keeps for the next container."""
        key = files.digest(files.canonical(["root", [layer.digest for layer in image.layers]]))
        tree = self._cache.tree(key, partial(_fill, image))
        return Unpacked(self._command, f"{tree}/root", environment(image.lock), [key, self._tools])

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
