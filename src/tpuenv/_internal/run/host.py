"""The user and the folders on the machine that runs a job: this one, or a worker of a slice."""

import os
import pwd
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tpuenv._internal.engines import users
from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.engines.users import RunAs
from tpuenv._internal.utils import places
from tpuenv.errors import InputError

_DATA = ".local/share/tpuenv"
_MARK = "\0"
"""A pair of these encloses what a worker's shell is to expand. No argument or variable can hold one."""
CHOOSE_USER = (
    'uid=$(id -u); gid=$(id -g); user="$uid:$gid"; set --; '
    f'if [ "$uid" -gt {users.LARGEST_ID} ] || [ "$gid" -gt {users.LARGEST_ID} ]; '
    f"then user=0:0; set -- {' '.join(users.setpriv('$uid', '$gid'))}; fi"
)
"""This does in a worker's shell what `users.by_ids` does here. `AS_WORKERS_USER` takes what it sets."""
AS_WORKERS_USER = RunAs([f"--user={_MARK}$user{_MARK}"], [f"{_MARK}$@{_MARK}"])


@dataclass(frozen=True)
class Host:
    user: str
    """The user is written as `UID:GID`."""
    login: str
    home: str
    folder: str
    hugging_face: str
    xla: str
    kept: str
    """This folder holds the jobs' homes and temporary folders."""
    name: str
    groups: tuple[int, ...] = ()
    is_here: bool = False

    @property
    def ids(self) -> tuple[int, int]:
        """Gives the uid and the gid, which are known only on this machine."""
        uid, gid = self.user.split(":")
        return int(uid), int(gid)

    @property
    def may_be_root(self) -> bool:
        """Any worker may be root, since only its own shell knows the user's id."""
        return not self.is_here or self.user.startswith("0:")

    def path(self, text: str) -> str:
        """Makes a path that the user typed absolute on this host."""
        expanded = self.home + text[1:] if text == "~" or text.startswith("~/") else text
        path = expanded if expanded.startswith(("/", _MARK)) else f"{self.folder}/{expanded}"
        if self.is_here and not os.path.exists(path):
            raise InputError(f"There is no {text} to mount.", "Check the path.")
        return os.path.realpath(path) if self.is_here else path

    def locate(self, mount: Mount) -> Mount:
        source = self.path(mount.source)
        return replace(mount, source=source, target=mount.target or source)


def here(nodes: Iterable[str] = (), folder: Path = Path()) -> Host:
    """Describes this machine, for a job that runs in `folder`. Under sudo, the user is sudo's caller."""
    uid, gid, login, home = os.getuid(), os.getgid(), os.environ.get("USER") or "user", str(Path.home())
    data = str(places.home())
    if uid == 0 and os.environ.get("SUDO_UID", "0") != "0":
        uid = int(os.environ["SUDO_UID"])
        gid = int(os.environ.get("SUDO_GID", uid))
        with suppress(KeyError):
            login, home = pwd.getpwuid(uid).pw_name, pwd.getpwuid(uid).pw_dir
        if not (os.environ.get("TPUENV_HOME") or os.environ.get("XDG_DATA_HOME")):
            data = f"{home}/{_DATA}"
    cache = os.environ.get("XDG_CACHE_HOME") or f"{home}/.cache"
    groups = {*os.getgroups(), *(os.stat(node).st_gid for node in nodes if os.path.exists(node))}
    return Host(
        user=f"{uid}:{gid}",
        login=login,
        home=home,
        folder=os.path.abspath(folder),
        hugging_face=os.path.abspath(os.environ.get("HF_HOME") or f"{cache}/huggingface"),
        xla=f"{cache}/tpuenv-xla",
        kept=f"{data}/jobs-{uid}",
        name=os.uname().nodename,
        groups=tuple(sorted(groups - {0, gid})),
        is_here=True,
    )


def worker() -> Host:
    """Describes a worker of a slice, in expressions that its own shell will expand."""
    uid, gid, login, home = (f"{_MARK}{x}{_MARK}" for x in ("$(id -u)", "$(id -g)", "$(id -un)", "$HOME"))
    return Host(
        user=f"{uid}:{gid}",
        login=login,
        home=home,
        folder=home,
        hugging_face=f"{home}/.cache/huggingface",
        xla=f"{home}/.cache/tpuenv-xla",
        kept=f"{home}/{_DATA}/jobs-{uid}",
        name=f"{_MARK}$(uname -n){_MARK}",
    )


def shell(arguments: Iterable[str]) -> str:
    """Quotes a command for a shell, so that only a worker's own values are expanded."""

    def quoted(argument: str) -> str:
        pieces = []
        for number, part in enumerate(argument.split(_MARK)):
            # Every second part stood between two marks. Double quotes let the shell expand it.
            if number % 2:
                pieces.append(f'"{part}"')
            elif part:
                pieces.append(shlex.quote(part))
        return "".join(pieces) or "''"

    return " ".join(map(quoted, arguments))
