"""An image as an OCI layout: in a folder, or as the tar stream that `docker load` takes."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from tpuenv._internal.archive.entries import Entry
from tpuenv._internal.cache import disk_space
from tpuenv._internal.oci.image import INDEX_TYPE, MANIFEST_TYPE, Image, descriptor
from tpuenv._internal.oci.layer import header
from tpuenv._internal.utils import files, ui, user_files
from tpuenv.errors import InputError

_MARKER = b'{"imageLayoutVersion":"1.0.0"}'
_REF_NAME = "org.opencontainers.image.ref.name"
_FULL_NAME = "io.containerd.image.name"


def _blob_path(digest: str) -> str:
    return f"blobs/sha256/{digest.removeprefix('sha256:')}"


def _index(image: Image, earlier: dict[str, Any]) -> bytes:
    """Gives an index with the image in place of the one of its name, and all else as it was."""
    names = {_REF_NAME: image.name, _FULL_NAME: f"docker.io/library/{image.tag}"}
    own = descriptor(MANIFEST_TYPE, image.manifest) | {"annotations": names}
    others = [row for row in _rows(earlier) if _name(row) != image.name]
    return files.canonical(
        {"schemaVersion": 2, "mediaType": INDEX_TYPE, **earlier, "manifests": [*others, own]}
    )


def _rows(index: dict[str, Any]) -> list[dict[str, Any]]:
    # Tools in Go write an empty list as null.
    return msgspec.convert(index.get("manifests") or [], list[dict[str, Any]])


def _name(row: dict[str, Any]) -> str | None:
    return msgspec.convert(row.get("annotations") or {}, dict[str, str]).get(_REF_NAME)


def _small_blobs(image: Image) -> dict[str, bytes]:
    return {_blob_path(files.digest(data)): data for data in (image.config, image.manifest)}


def _read_index(folder: Path) -> dict[str, Any]:
    path = folder / "index.json"
    if not path.exists():
        return {}
    try:
        index = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        for row in _rows(index):
            _name(row)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{folder} is not an OCI layout: its index.json is damaged: {error}.",
            "Fix that file, or give --output a new or empty folder.",
        ) from None
    return index


def check_folder(folder: Path) -> list[dict[str, Any]]:
    """Lists the images that a layout already holds. Any other folder with files in it is refused."""
    # A file system's root has lost+found, and is empty all the same.
    if not folder.exists() or (folder.is_dir() and set(os.listdir(folder)) <= {"lost+found"}):
        return []
    if not (folder / "oci-layout").exists():
        raise InputError(f"{folder} exists and is not an OCI layout.", "Give --output a new or empty folder.")
    return _rows(_read_index(folder))


def claim(folder: Path, name: str, overwrite: bool) -> user_files.Output:
    """Gives the layout's index. It fails if another tool's image has this name there."""
    for row in check_folder(folder):
        is_ours = _name(row) == name and row["annotations"].get(_FULL_NAME, "").endswith(f"/tpuenv:{name}")
        if _name(row) == name and not (is_ours or overwrite):
            raise InputError(
                f"{folder} has an image named {name} that tpuenv didn't write.",
                "Give --output another folder, or add --overwrite.",
            )
    # Any index may be replaced, since the new one keeps all of its other entries.
    return user_files.claim(folder / "index.json", lambda _: True, overwrite)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Makes the folder a layout, and keeps other builds out by locking its marker."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "oci-layout").open("ab", buffering=0) as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)
        if not os.fstat(marker.fileno()).st_size:
            marker.write(_MARKER)
        # A killed build leaves part of a layer.
        for left in folder.glob("blobs/sha256/.*.partial"):
            left.unlink()
        yield


def write(image: Image, folder: Path, *, link: bool = False, overwrite: bool = False) -> None:
    """Adds the image under its name. With `link`, the layers are the cache's own files."""
    index = claim(folder, image.name, overwrite)
    if not link:
        new = [layer for layer in image.layers if not (folder / _blob_path(layer.digest)).exists()]
        disk_space.require(image.cache, "Writing the image", sum(layer.size for layer in new), folder=folder)
    with _alone_in(folder):
        for name, data in _small_blobs(image).items():
            files.write(folder / name, data)
        for layer in image.layers:
            path = folder / _blob_path(layer.digest)
            if path.exists() and files.file_hash(path) == path.name:
                continue
            if link:
                path.unlink(missing_ok=True)
                os.link(image.blob(layer), path)
            else:
                with files.atomic(path) as copy:
                    copy.writelines(image.read(layer))
        earlier = _read_index(folder)
        index.write(_index(image, earlier))
    for row in _rows(earlier):
        if _name(row) == image.name and row.get("digest") != image.digest:
            ui.warn(
                f"in {folder}, the name {image.name} has moved from {row.get('digest')}, whose blobs stay."
            )


def archive(image: Image) -> Iterator[bytes]:
    """Gives the tar stream. Docker's classic store reads its `manifest.json`, and containerd its index."""
    classic = _classic_manifest(image, [layer.digest for layer in image.layers])
    small = {"oci-layout": _MARKER, "index.json": _index(image, {}), "manifest.json": classic}
    for name, data in (small | _small_blobs(image)).items():
        yield from _member(name, len(data), [data])
    for layer in {layer.digest: layer for layer in image.layers}.values():
        yield from _member(_blob_path(layer.digest), layer.size, image.read(layer))
    yield bytes(1024)


def decompressed_archive(image: Image) -> Iterator[bytes]:
    """Gives the stream with plain layers. The classic store knows a layer by its tar, so the id stays."""
    classic = _classic_manifest(image, [layer.diff_id for layer in image.layers])
    yield from _member("manifest.json", len(classic), [classic])
    yield from _member(_blob_path(files.digest(image.config)), len(image.config), [image.config])
    for layer in {layer.diff_id: layer for layer in image.layers}.values():
        with image.decompressed(layer) as stream:
            yield from _member(_blob_path(layer.diff_id), layer.unpacked_size, files.chunks(stream))
    yield bytes(1024)


def _classic_manifest(image: Image, layers: list[str]) -> bytes:
    config, paths = _blob_path(files.digest(image.config)), list(map(_blob_path, layers))
    return files.canonical([{"Config": config, "RepoTags": [image.tag], "Layers": paths}])


def _member(name: str, size: int, content: Iterable[bytes]) -> Iterator[bytes]:
    yield header(Entry(f"/{name}", size=size))
    yield from content
    # An empty chunk would end a chunked upload.
    if padding := -size % 512:
        yield bytes(padding)
