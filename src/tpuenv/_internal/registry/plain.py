"""A document and its signature as the one layer of an ordinary image, which every registry takes."""

import gzip
import io
import tarfile
import zlib
from contextlib import suppress
from itertools import islice

from tpuenv._internal.archive.entries import file
from tpuenv._internal.oci.layer import LayerWriter
from tpuenv._internal.registry.client import MAX_DOCUMENT
from tpuenv._internal.utils import files

SIGNATURE_SUFFIX = ".sigstore.json"


def pack(filename: str, content: bytes, signature: bytes) -> tuple[bytes, bytes]:
    """Gives the image's config and its layer."""
    layer = io.BytesIO()
    writer = LayerWriter(layer)
    writer.add(file(f"/{filename}", content))
    if signature:
        writer.add(file(f"/{filename}{SIGNATURE_SUFFIX}", signature))
    _, diff_id = writer.finish()
    rootfs = {"type": "layers", "diff_ids": [diff_id]}
    config = {"architecture": "unknown", "os": "unknown", "config": {}, "rootfs": rootfs}
    return files.canonical(config), layer.getvalue()


def unpack(layer: bytes) -> tuple[bytes, bytes]:
    """Gives the document and its signature. Both are empty if the layer is damaged or too large."""
    with suppress(OSError, EOFError, ValueError, RecursionError, zlib.error, tarfile.TarError):
        content = signature = b""
        data = gzip.GzipFile(fileobj=io.BytesIO(layer)).read(MAX_DOCUMENT)
        with tarfile.TarFile(fileobj=io.BytesIO(data)) as archive:
            for member in islice(archive, 2):
                if member.isfile():
                    found = data[member.offset_data : member.offset_data + member.size]
                    if member.name.endswith(SIGNATURE_SUFFIX):
                        signature = found
                    else:
                        content = found
        return content, signature
    return b"", b""
