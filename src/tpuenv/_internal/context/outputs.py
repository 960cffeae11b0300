"""Recognising what tpuenv itself wrote into a project. Pinning it would make the lock stale at each use."""

import re
from pathlib import Path

from tpuenv._internal.cache import directory
from tpuenv._internal.model.target import Target
from tpuenv._internal.model.written import STATUS_PAGE
from tpuenv._internal.utils import places

_HEAD = 4096
_MARKS = re.compile(
    rb'"predicateType": ?"urn:tpuenv:certificate"|^created-by = "tpuenv"|"name": ?"tpuenv:\w+",\s*"value"|'
    + STATUS_PAGE,
    re.MULTILINE,
)


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        return stream.read(_HEAD)


def is_own_folder(folder: Path, target: Target, root: Path) -> bool:
    """Recognises the locks, the cache, the certificates, an OCI layout, a prefix, a bundle and the badges."""
    locks = root / "lockfiles"
    if folder in (locks, locks / target.name, places.cache().resolve(), places.home().resolve()):
        return True
    if _head(folder / directory.TAG) == directory.TAG_TEXT:
        return True
    if (folder / "oci-layout").is_file() or (folder / "share/tpuenv/manifest.json").is_file():
        return True
    if (folder / "bundle.json").is_file() and (folder / "part-0.tpuenv").is_file():
        return True
    return folder.name == "badges" and STATUS_PAGE in _head(folder.with_name("index.html"))


def is_own_file(path: Path, root: Path) -> bool:
    """Recognises a target, a certificate, a `pylock.toml`, an SBOM and the status page."""
    if path.parent == root / "images" and path.suffix.lower() == ".toml":
        return True
    return path.suffix in (".json", ".toml", ".html") and bool(_MARKS.search(_head(path)))
