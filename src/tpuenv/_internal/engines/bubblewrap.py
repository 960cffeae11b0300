"""The command lines of bubblewrap, which is the sandbox's program. They need no image, only its files."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.engines.base import Container
from tpuenv._internal.engines.mounts import Mount

OWN_NAMESPACES = ["--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session"]
NO_NETWORK = ["--unshare-net", "--unshare-uts", "--hostname", "localhost"]
_NETWORK_FILES = ("/etc/hosts", "/etc/resolv.conf")
_IGNORE_TERMINAL_SIGNALS = ["/bin/sh", "-c", 'trap "" INT QUIT HUP; exec "$@"', "sh"]


def isolation() -> list[str]:
    as_root = [] if os.geteuid() == 0 else ["--unshare-user", "--uid", "0", "--gid", "0"]
    return [*as_root, *OWN_NAMESPACES]


def _variables(of_image: Mapping[str, str], container: Container) -> list[str]:
    env = {"HOME": "/root", **of_image, **container.env}
    # As under Docker, an inherited variable replaces the image's own.
    names = [name for name in env if name not in container.inherited]
    return [argument for name in names for argument in ("--setenv", name, env[name])]


def bind(mount: Mount) -> list[str]:
    return ["--ro-bind" if mount.read_only else "--bind", mount.source, mount.target]


def _system(container: Container) -> list[str]:
    """Gives the options that add the kernel's folders, the chips and the network to an image's files."""
    found = ["--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys", "--chdir", container.folder]
    for node in container.tpu.nodes if container.tpu else ():
        found += ["--dev-bind", node, node]
    if container.network == "none" and not container.tpu:
        return found + NO_NETWORK
    for path in _NETWORK_FILES:
        found += ["--ro-bind-try", path, path]
    return found


@dataclass(frozen=True)
class Unpacked:
    """An image that lies in the cache as one folder, and the bubblewrap that runs jobs in it."""

    bubblewrap: list[str]
    root: str
    env: dict[str, str]
    trees: list[str]
    """The keys of the cache's trees that hold both."""

    def options(self, container: Container) -> list[str]:
        """Gives the options for all but the container's mounts."""
        root = os.path.realpath(self.root)
        points = [Path(os.path.realpath(root + mount.target)) for mount in container.mounts]
        opened = {above for point in points if not point.exists() for above in point.parents}
        options = [*isolation(), *_read_only(Path(root), "", opened), *_system(container)]
        return options + _variables(self.env, container)

    def job_command(self, container: Container, *, terminal: bool) -> list[str]:
        """Gives the command for a user's own job, which can write only to its mounts."""
        options = self.options(container)
        if terminal:
            # A shell needs the terminal's session, to have jobs of its own.
            options.remove("--new-session")
        # An outer mount would hide one that came before it.
        for mount in sorted(container.mounts, key=lambda mount: mount.target.count("/")):
            options += bind(mount)
        sandbox = [*self.bubblewrap, *options, "--remount-ro", "/dev", "--remount-ro", "/", "--"]
        # A key like Ctrl-C or a lost terminal would end bubblewrap, and so kill the job with no warning. So
        # bubblewrap ignores them, and `env` lets the job see the keys again.
        job = ["/usr/bin/env", "--default-signal=INT,QUIT", "--", *container.command]
        return [*_IGNORE_TERMINAL_SIGNALS, *sandbox, *job]


def _read_only(folder: Path, inside: str, opened: Collection[Path]) -> Iterator[str]:
    """Mounts each entry of the folder by itself, and likewise those of the `opened` folders in it.

    bubblewrap can then make mount points beside them in its own root, and the cache's copy stays as it is.
    """
    for entry in sorted(folder.iterdir()):
        target = f"{inside}/{entry.name}"
        if entry.is_symlink():
            yield from ("--symlink", os.readlink(entry), target)
        elif entry in opened and entry.is_dir():
            yield from ("--dir", target, *_read_only(entry, target, opened))
        else:
            yield from ("--ro-bind", str(entry), target)
