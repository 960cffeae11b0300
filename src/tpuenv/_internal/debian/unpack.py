"""One package's share of a layer: its files, and dpkg's record of them."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tpuenv._internal.archive.entries import Entry, file
from tpuenv._internal.debian.archive import Archive
from tpuenv._internal.debian.layout import excluded, keep_modes, merged

_SCRIPTS = ("config", "postinst", "postrm", "preinst", "prerm")


def payload(deb: Path) -> Iterator[Entry]:
    return keep_modes(_unpack(Archive(deb)))


def _unpack(archive: Archive) -> Iterator[Entry]:
    # dpkg knows files by the package's own paths. Those left out are not recorded, so that
    # `dpkg --verify` reports only real changes.
    paths = ["/."]
    for entry in archive.entries():
        if not _wanted(entry):
            continue
        paths.append(entry.path)
        path = merged(entry.path)
        if entry.kind == "hardlink" and excluded(entry.link):
            yield from _copy(archive, entry.link, path)
        elif entry.kind == "hardlink":
            yield replace(entry, path=path, link=merged(entry.link))
        elif not (entry.kind == "symlink" and _links_to_itself(entry)):
            yield replace(entry, path=path)
    prefix = f"/var/lib/dpkg/info/{archive.key}"
    yield file(f"{prefix}.list", "".join(f"{path}\n" for path in paths).encode(errors="surrogateescape"))
    sums = archive.info.get("md5sums", b"").splitlines(keepends=True)
    kept = b"".join(line for line in sums if not excluded("/" + line[34:].decode(errors="replace").strip()))
    for name, data in sorted({**archive.info, "md5sums": kept}.items()):
        if name != "control":
            yield file(f"{prefix}.{name}", data, 0o755 if name in _SCRIPTS else 0o644)


def _wanted(entry: Entry) -> bool:
    """Keeps excluded folders, which install scripts link into, and the links that lead to a copyright."""
    is_doc_folder = entry.kind == "symlink" and posixpath.dirname(entry.path) == "/usr/share/doc"
    return entry.kind == "dir" or is_doc_folder or not excluded(entry.path)


def _links_to_itself(entry: Entry) -> bool:
    """Says whether a link would point at itself, as /bin/x -> /usr/bin/x does once /usr is merged."""
    target = posixpath.normpath(posixpath.join(posixpath.dirname(entry.path), entry.link))
    return merged(target) == merged(entry.path)


def _copy(archive: Archive, source: str, path: str) -> Iterator[Entry]:
    for entry in archive.entries():
        if entry.path == source:
            yield replace(entry, path=path)
            return
