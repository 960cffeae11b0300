"""Where a package's files go: the merged /usr, the folders with special modes, and what is left out."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from tpuenv._internal.archive.entries import Entry, directory, symlink

LINKS = {
    "/bin": "usr/bin",
    "/lib": "usr/lib",
    "/lib64": "usr/lib64",
    "/sbin": "usr/sbin",
    "/var/lock": "/run/lock",
    "/var/run": "/run",
}
"""A real folder of one of these names in an upper layer would hide the link."""
EXCLUDED = tuple(f"/usr/share/{name}/*" for name in ("doc", "info", "lintian", "locale", "man"))
INCLUDED = ("/usr/share/doc/*/copyright", "/usr/share/locale/locale.alias")
_MAIL, _STAFF = 8, 50
_SPECIAL = {
    entry.path: entry
    for entry in (
        directory("/etc/ssl/private", 0o700),
        directory("/root", 0o700),
        directory("/run/lock", 0o1777),
        directory("/tmp", 0o1777),
        Entry("/var/local", "dir", 0o2775, gid=_STAFF),
        Entry("/var/mail", "dir", 0o2775, gid=_MAIL),
        directory("/var/tmp", 0o1777),
    )
}
_LOCAL = ("bin", "etc", "games", "include", "lib", "sbin", "share/man", "src")
_PLAIN = ("/etc/opt", "/media", "/mnt", "/opt", "/srv", "/var/opt", *(f"/usr/local/{n}" for n in _LOCAL))


def skeleton() -> Iterator[Entry]:
    """Gives the folders and links with which the lowest layer starts."""
    yield from _SPECIAL.values()
    yield from map(directory, _PLAIN)
    for path, link in LINKS.items():
        if merged(path) not in _SPECIAL:
            yield directory(merged(path))
        yield symlink(path, link)
    yield symlink("/usr/local/man", "share/man")
    yield symlink("/var/spool/mail", "../mail")


def merged(path: str) -> str:
    """Says where `path` really is, once the skeleton's links are followed."""
    for alias, link in LINKS.items():
        if path == alias or path.startswith(f"{alias}/"):
            return "/" + link.lstrip("/") + path.removeprefix(alias)
    return path


def excluded(path: str) -> bool:
    def matches(patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(path, pattern) for pattern in patterns)

    return matches(EXCLUDED) and not matches(INCLUDED)


def keep_modes(entries: Iterable[Entry]) -> Iterator[Entry]:
    """States each special folder before its first use, since a layer that touches one resets its mode."""
    pending = dict(_SPECIAL)
    for entry in entries:
        if entry.path.startswith(tuple(pending)):
            for path in (*map(str, PurePosixPath(entry.path).parents), entry.path):
                if path in pending:
                    yield pending.pop(path)
        if entry.path not in _SPECIAL:
            yield entry
