"""What configuring needs from a package's data, gathered in one pass that ends as early as it can."""

import hashlib
import re
from dataclasses import dataclass, field

from tpuenv._internal.debian import loader
from tpuenv._internal.debian.archive import Archive
from tpuenv._internal.debian.layout import merged
from tpuenv._internal.utils import parallel

_SOURCES = re.compile(
    r"/etc/ld\.so\.conf\.d/|/usr/share/"
    r"(base-files/|base-passwd/|ca-certificates/|debianutils/shells|libc-bin/|pam/|pam-configs/)"
)


@dataclass
class Survey:
    archive: Archive
    conffiles: dict[str, str] = field(default_factory=dict)
    """The MD5 of each, by which dpkg tells whether a user has edited it."""
    sources: dict[str, bytes] = field(default_factory=dict)
    """The files that others are made from."""
    sonames: dict[str, str] = field(default_factory=dict)
    """The soname of each shared library, by its path."""
    links: dict[str, str] = field(default_factory=dict)
    """The symlinks that are named like a library."""


def survey(archive: Archive) -> Survey:
    found, conffiles, listed = Survey(archive), set(archive.conffiles), archive.listed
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
            path = merged(entry.path)
            if entry.kind in ("symlink", "hardlink"):
                found.links[path] = entry.link
            elif entry.kind == "file" and (soname := loader.soname(entry)):
                found.sonames[path] = soname
        awaited.discard(entry.path)
        if not (awaited or to_the_end):
            break
    return found
