"""The layer on top of the packages: what their install scripts would have made."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tpuenv._internal.archive.entries import Entry, file, symlink
from tpuenv._internal.debian import accounts, database, layout, loader, scripts, trust
from tpuenv._internal.debian.archive import Archive
from tpuenv._internal.utils import parallel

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
    yield from accounts.entries(sources)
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
