"""Mounts overlays in a mount namespace of its own, and then becomes the command in its arguments."""

import ctypes
import json
import os
import sys
from pathlib import Path

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_PRIVATE, _RECURSIVE = 0x40000, 0x4000
_REFUSED = 120
_libc = ctypes.CDLL(None, use_errno=True)


def _check(status: int, doing: str) -> None:
    if status:
        raise OSError(f"{doing}: {os.strerror(ctypes.get_errno())}")


def _mount(kind: str, target: str, options: str = "", flags: int = 0) -> int:
    status: int = _libc.mount(kind.encode(), target.encode(), kind.encode(), flags, options.encode())
    return status


def _unshare() -> None:
    uid, gid = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEW_MOUNTS | (_NEW_USER if uid else 0)), "no mount namespace can be made")
    if uid:
        # We keep our own ids, and have the namespace's privileges only until the command starts.
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    _check(_mount("none", "/", flags=_PRIVATE | _RECURSIVE), "the mounts can't be made private")


def _overlay(source: str) -> None:
    """Works in the overlay's scratch folder."""
    options = "lowerdir=lower,upperdir=changes/upper,workdir=changes/work"
    if os.geteuid():
        options += ",userxattr"
    if _mount("overlay", "merged", options):
        # The cache's file system may be one that can't hold an overlay's changes. Memory can.
        _check(_mount("tmpfs", "changes"), "no file system can be mounted")
        os.mkdir("changes/upper")
        os.mkdir("changes/work")
        _check(_mount("overlay", "merged", options), f"no overlay can be mounted on {source}")


def main() -> None:
    try:
        _unshare()
        for scratch, source, is_optional in json.loads(sys.argv[1]):
            os.chdir(scratch)
            try:
                _overlay(source)
            except OSError:
                if not is_optional:
                    raise
                os.rmdir("merged")
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(_REFUSED)
    os.execv(sys.argv[2], sys.argv[2:])


if __name__ == "__main__":
    main()
