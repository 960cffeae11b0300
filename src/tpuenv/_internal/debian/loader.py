"""The dynamic loader's cache, as glibc's ldconfig would write it for x86-64."""

import posixpath
import re
import struct
import tempfile
from collections.abc import Iterator, Mapping, Sequence

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from tpuenv._internal.archive.entries import Entry, file
from tpuenv._internal.debian.layout import merged

_LIBRARY = re.compile(r"/(usr/)?(local/)?lib(64)?/(.*/)?(lib|ld-)[^/]*\.so[^/]*\Z")
_SYSTEM_FOLDERS = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib", "/usr/lib")
_HEADER = struct.Struct("<20sIIB3xI12x")
_ROW = struct.Struct("<iII12x")
_LITTLE_ENDIAN = 2
_LIBC6_X86_64 = 0x0303
_MAX_LINKS = 20


def is_library(path: str) -> bool:
    """Says whether the path looks like a shared library's. The file is not read."""
    return bool(_LIBRARY.match(path))


def soname(entry: Entry) -> str:
    """Gives the library's soname. It is empty for anything but an x86-64 shared library."""
    with tempfile.SpooledTemporaryFile(8 << 20) as stream:
        for chunk in entry.chunks():
            stream.write(chunk)
        try:
            elf = ELFFile(stream)
            if (elf["e_machine"], elf["e_type"], elf.elfclass) != ("EM_X86_64", "ET_DYN", 64):
                return ""
            for segment in elf.iter_segments():
                if isinstance(segment, DynamicSegment):
                    names = [str(vars(tag)["soname"]) for tag in segment.iter_tags("DT_SONAME")]
                    return names[0] if names else posixpath.basename(entry.path)
        except (AssertionError, ELFError, OverflowError, ValueError):
            pass  # ldconfig, too, passes over a file that it can't read
    return ""


def entries(
    sources: Mapping[str, bytes], sonames: Mapping[str, str], links: Mapping[str, str], first: Sequence[str]
) -> Iterator[Entry]:
    """Gives the cache, with `first` ahead of Debian's libraries, and the setting that keeps them there."""
    if first:
        folders = dict.fromkeys(f"{posixpath.dirname(path)}\n" for path in first)
        yield file("/etc/ld.so.conf.d/00-tpuenv.conf", "".join(folders))
    paths = list(first)
    targets = {path: _follow(path, links) for path in sorted({*sonames, *links})}
    for folder in _folders(sources):
        real, names = merged(folder), {}
        for path, target in targets.items():
            if posixpath.dirname(path) == real and target in sonames:
                name, wanted = posixpath.basename(path), sonames[target]
                # A link for the linker, libz.so beside libz.so.1, is listed under its own name.
                for_linker = path in links and name.endswith(".so") and wanted.startswith(name)
                names[name if for_linker else wanted] = name
        for key, name in names.items():
            if f"{real}/{key}" not in targets:
                yield Entry(f"{real}/{key}", "symlink", 0o777, link=name)
            paths.append(f"{folder}/{key}")
    yield file("/etc/ld.so.cache", cache(paths))


def cache(paths: Sequence[str]) -> bytes:
    """Lists each path under its base name. Of two with one name, the loader takes the earlier."""
    rows, strings = [], b""
    start = _HEADER.size + _ROW.size * len(paths)
    for path in sorted(paths, key=lambda path: _rank(posixpath.basename(path)), reverse=True):
        raw, offset = path.encode(errors="surrogateescape"), start + len(strings)
        rows.append(_ROW.pack(_LIBC6_X86_64, offset + raw.rfind(b"/") + 1, offset))
        strings += raw + b"\0"
    header = _HEADER.pack(b"glibc-ld.so.cache1.1", len(paths), len(strings), _LITTLE_ENDIAN, 0)
    return header + b"".join(rows) + strings


def _rank(name: str) -> list[tuple[int, int]]:
    """Sorts as the loader's binary search assumes: numbers by value, and after any other character."""
    return [(1, int(run)) if run else (0, ord(other)) for run, other in re.findall(r"([0-9]+)|(.)", name)]


def _follow(path: str, links: Mapping[str, str]) -> str:
    for _ in range(_MAX_LINKS):
        if path not in links:
            break
        path = merged(posixpath.normpath(posixpath.join(posixpath.dirname(path), links[path])))
    return path


def _folders(sources: Mapping[str, bytes]) -> list[str]:
    """Gives the folders that the loader searches, in order, each under the first of its spellings."""
    settings = [
        sources[path] for path in sorted(sources) if re.match(r"/etc/ld\.so\.conf\.d/.*\.conf\Z", path)
    ]
    lines = b"\n".join(settings).decode(errors="replace").splitlines()
    found: dict[str, str] = {}
    for line in (*lines, *_SYSTEM_FOLDERS):
        if folder := line.partition("#")[0].strip().rstrip("/"):
            found.setdefault(merged(folder), folder)
    return list(found.values())
