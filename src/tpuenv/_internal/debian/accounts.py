"""Users, groups, login shells and PAM's shared rules."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from debian.deb822 import Deb822

from tpuenv._internal.archive.entries import MTIME, Entry, file
from tpuenv._internal.debian.layout import merged
from tpuenv.errors import FaultError

_SHADOW, _UTMP = 42, 43
_PAM_STACKS = ("account", "auth", "password", "session", "session-noninteractive")
_PAM_SLOT = re.compile(r"^\$\w+_(primary|additional)\n", re.MULTILINE)


def entries(sources: Mapping[str, bytes]) -> Iterator[Entry]:
    texts = {path: data.decode(errors="replace") for path, data in sources.items()}
    yield from _users(texts)
    yield from _shells(texts)
    yield from _pam(texts)
    for name in ("environment", "subgid", "subuid"):
        yield file(f"/etc/{name}", "")
    yield file("/etc/security/opasswd", "", 0o600)
    yield file("/var/log/faillog", "")
    for name, mode in (("btmp", 0o660), ("lastlog", 0o664), ("wtmp", 0o664)):
        yield replace(file(f"/var/log/{name}", "", mode), gid=_UTMP)


def _users(texts: Mapping[str, str]) -> Iterator[Entry]:
    for public, secret, rest in (
        ("passwd", "shadow", f"{MTIME // 86400}:0:99999:7:::"),
        ("group", "gshadow", ":"),
    ):
        master = f"/usr/share/base-passwd/{public}.master"
        rows = [line.split(":", 2) for line in texts.get(master, "").splitlines()]
        if not rows or any(len(row) != 3 for row in rows):
            raise FaultError(
                f"The Debian packages hold no sound {master}.", "Run `tpuenv lock --upgrade-os`."
            )
        yield file(f"/etc/{public}", "".join(f"{name}:x:{fields}\n" for name, _, fields in rows))
        yield replace(
            file(f"/etc/{secret}", "".join(f"{row[0]}:*:{rest}\n" for row in rows), 0o640), gid=_SHADOW
        )


def _shells(texts: Mapping[str, str]) -> Iterator[Entry]:
    listed = (texts[path] for path in sorted(texts) if path.startswith("/usr/share/debianutils/shells"))
    paths = (line for text in listed for line in text.splitlines() if line.startswith("/"))
    shells = "".join(dict.fromkeys(f"{name}\n" for path in paths for name in (path, merged(path))))
    yield file("/etc/shells", shells)
    yield file("/var/lib/shells.state", shells)


def _pam(texts: Mapping[str, str]) -> Iterator[Entry]:
    """Gives Debian's templates filled with the `unix` profile, and the record of `pam-auth-update`."""
    if profile := Deb822(texts.get("/usr/share/pam-configs/unix", "")):
        yield file("/var/lib/pam/seen", "unix\n")
        for stack in _PAM_STACKS:
            yield from _pam_stack(stack, texts.get(f"/usr/share/pam/common-{stack}", ""), profile)


def _pam_stack(stack: str, template: str, profile: Deb822) -> Iterator[Entry]:
    kind = stack.partition("-")[0]
    # The template denies after the primary block, so a stack with no primary rule must jump over that.
    blocks = {"primary": ("null", "[default=1]\t\t\tpam_permit.so")}
    blocks[profile.get(f"{kind}-Type", "").lower()] = ("unix", profile.get(f"{kind}-Initial", "").strip())
    rules = {block: f"{kind}\t{rule.replace('=end', '=1')}\n" for block, (_, rule) in blocks.items()}
    yield file(f"/etc/pam.d/common-{stack}", _PAM_SLOT.sub(lambda slot: rules.get(slot[1], ""), template))
    yield file(
        f"/var/lib/pam/{stack}", "".join(f"Module: {name}\n{rule}\n" for name, rule in blocks.values())
    )
