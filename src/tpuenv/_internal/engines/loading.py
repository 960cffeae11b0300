"""What `docker load` is sent, which depends on the layers that the engine can read."""

import re
from collections.abc import Iterator

from tpuenv._internal.oci import layout
from tpuenv._internal.oci.image import Image
from tpuenv._internal.utils import ui

ZSTD_SINCE = 23


def _reads_zstd(version: str) -> bool:
    """Podman also answers at Docker's socket, with versions like 4.3.1. Docker's began again at 17."""
    major = re.match(r"\d+", version)
    return not (major and 17 <= int(major[0]) < ZSTD_SINCE)


def archive(image: Image, version: str) -> tuple[Iterator[bytes], int]:
    """Gives the stream for an engine of this version, and the size of the layers in it."""
    if image.lock.compression == "gzip" or _reads_zstd(version):
        return layout.archive(image), image.size
    ui.warn(
        f"{image.name} has zstd layers, which Docker reads from version {ZSTD_SINCE} on. "
        f"This one, {version}, gets them decompressed, and could not pull the image from a registry."
    )
    return layout.decompressed_archive(image), sum(layer.unpacked_size for layer in image.layers)
