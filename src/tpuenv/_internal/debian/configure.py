"""The layer on top of the packages: what their install scripts would have made."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from debian.deb822 import Deb822

from tpuenv._internal.archive.entries import MTIME, Entry, file, symlink
from tpuenv._internal.debian import database, layout, loader, scripts, trust
from tpuenv._internal.debian.archive import Archive
from tpuenv._internal.debian.layout import merged
from tpuenv._internal.utils import parallel
from tpuenv.errors import FaultError

_SOURCES = re.compile(
    r"/etc/ld\.so\.conf\.d/|/usr/share/"
    r"(base-files/|base-passwd/|ca-certificates/|debianutils/shells|libc-bin/|pam/|pam-configs/)"
)
_COPIES = {
    "/etc/motd": "/usr/share/base-files/motd",
    "/etc/nsswitch.conf": "/usr/share/libc-bin/nsswitch.conf",
    "/etc/profile": "/usr/share/base-files/profile",
    "/root/.bashrc": "/usr/share/base-files/dot.bashrc",
    "/root/.profile": "/usr/share/base-files/dot.profile",
}
_APT_SOURCE = """\
Types: deb
URIs: http://deb.debian.org/{}
Suites: {}
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
"""
_APT = """\
// Whatever apt keeps would end up in a layer.
Dir::Cache::pkgcache "";
Dir::Cache::srcpkgcache "";
DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb || true"; };
Acquire::GzipIndexes "true";
Acquire::Languages "none";
APT::AutoRemove::SuggestsImportant "false";
"""
_SHADOW, _UTMP = 42, 43
_PAM_STACKS = ("account", "auth", "password", "session", "session-noninteractive")
_PAM_SLOT = re.compile(r"^\$\w+_(primary|additional)\n", re.MULTILINE)


@dataclass
class _Survey:
    archive: Archive
    conffiles: dict[str, str] = field(default_factory=dict)
    """The MD5 of each, by which dpkg tells whether a user has edited it."""
    sources: dict[str, bytes] = field(default_factory=dict)
    """The files that others are made from."""
    sonames: dict[str, str] = field(default_factory=dict)
    """The soname of each shared library, by its path."""
    links: dict[str, str] = field(default_factory=dict)
    """The symlinks that are named like a library."""


def _survey(archive: Archive) -> _Survey:
    """Gathers what configuring needs from a package's data, in one pass that ends as early as it can."""
    found, conffiles, listed = _Survey(archive), set(archive.conffiles), archive.listed
    awaited = conffiles | set(filter(_SOURCES.match, listed))
    # Symlinks are in no list and come last, so a package that may have a library's is read to its end.
    to_the_end = not listed or archive.name.endswith("-dev") or any(map(loader.is_library, listed))
    if not (awaited or to_the_end):
        return found
    for entry in archive.entries():
        parallel.checkpoint()
        if entry.kind == "file" and _SOURCES.match(entry.path):
            found.sources[entry.path] = archive.read(entry)
        if entry.kind == "file" and entry.path in conffiles:
            data = found.sources[entry.path] if entry.path in found.sources else archive.read(entry)
            found.conffiles[entry.path] = hashlib.md5(data, usedforsecurity=False).hexdigest()
        elif loader.is_library(entry.path):
            path = layout.merged(entry.path)
            if entry.kind in ("symlink", "hardlink"):
                found.links[path] = entry.link
            elif entry.kind == "file" and (soname := loader.soname(entry)):
                found.sonames[path] = soname
        awaited.discard(entry.path)
        if not (awaited or to_the_end):
            break
    return found


def state(debs: Sequence[Path], first_libraries: Sequence[str]) -> Iterator[Entry]:
    """Gives the layer's entries. The loader prefers the files `first_libraries` to Debian's own libraries."""
    return layout.keep_modes(_state(debs, first_libraries))


def _state(debs: Sequence[Path], first_libraries: Sequence[str]) -> Iterator[Entry]:
    surveys = parallel.each(lambda deb: _survey(Archive(deb)), debs, min(parallel.cores(), 4))
    surveys.sort(key=lambda found: found.archive.name)
    sources = {path: data for found in surveys for path, data in found.sources.items()}
    sonames = {path: name for found in surveys for path, name in found.sonames.items()}
    links = {path: link for found in surveys for path, link in found.links.items()}
    chosen = list(database.alternatives(a for found in surveys for a in scripts.alternatives(found.archive)))
    # A library such as libblas.so.3 is itself an alternative.
    links |= {entry.path: entry.link for entry in chosen if entry.kind == "symlink"}

    yield from database.entries({found.archive: found.conffiles for found in surveys})
    yield from chosen
    yield from _accounts(sources)
    yield from trust.entries(sources)
    yield from loader.entries(sources, sonames, links, first_libraries)
    yield from _defaults(sources)
    yield from _container_settings()


def _defaults(sources: Mapping[str, bytes]) -> Iterator[Entry]:
    yield from (file(path, sources[source]) for path, source in _COPIES.items() if source in sources)
    yield symlink("/etc/dpkg/origins/default", "debian")
    yield symlink("/etc/localtime", "/usr/share/zoneinfo/Etc/UTC")
    yield file("/etc/timezone", "Etc/UTC\n")
    # An engine mounts its own over these three.
    yield file("/etc/hostname", "localhost\n")
    yield file("/etc/hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n")
    yield file("/etc/resolv.conf", "")


def _container_settings() -> Iterator[Entry]:
    suites = {"debian": "bookworm bookworm-updates", "debian-security": "bookworm-security"}
    yield file(
        "/etc/apt/sources.list.d/debian.sources", "\n".join(_APT_SOURCE.format(*s) for s in suites.items())
    )
    yield file("/etc/apt/apt.conf.d/50tpuenv", _APT)
    options = [
        "force-unsafe-io",
        *(f"path-exclude={pattern}" for pattern in layout.EXCLUDED),
        *(f"path-include={pattern}" for pattern in layout.INCLUDED),
    ]
    yield file("/etc/dpkg/dpkg.cfg.d/tpuenv", "".join(f"{option}\n" for option in options))
    yield file(
        "/usr/sbin/policy-rc.d", "#!/bin/sh\n# Installing a package starts no service.\nexit 101\n", 0o755
    )


def _accounts(sources: Mapping[str, bytes]) -> Iterator[Entry]:
    """Gives the users, the groups, the login shells and PAM's shared rules."""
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
