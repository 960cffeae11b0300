"""A built image: its OCI manifest and configuration, and its layers in the cache."""

import hashlib
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import zstandard

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.model.manifest import PREFIX, Manifest
from tpuenv._internal.utils import files, parallel
from tpuenv.errors import OutsideError

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"
LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar+gzip"
ZSTD_LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar+zstd"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
NO_TPU = "-no-tpu"
_ENVIRONMENT = {
    "PATH": f"{PREFIX}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG": "C.UTF-8",
    # Python would read conda-forge's bundle, which `update-ca-certificates` doesn't reach.
    "SSL_CERT_FILE": "/etc/ssl/certs/ca-certificates.crt",
    "PIP_ROOT_USER_ACTION": "ignore",
}


class Layer(msgspec.Struct, frozen=True):
    name: str
    digest: str
    diff_id: str
    size: int
    unpacked_size: int
    packages: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    fingerprints: bytes = b""


def descriptor(media_type: str, data: bytes) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": files.digest(data), "size": len(data)}


def environment(lock: Manifest) -> dict[str, str]:
    return _ENVIRONMENT | lock.env


@dataclass(frozen=True)
class Image:
    lock: Manifest
    layers: tuple[Layer, ...]
    cache: Cache
    no_tpu: bool = False

    @property
    def name(self) -> str:
        return self.lock.target + (NO_TPU if self.no_tpu else "")

    @property
    def tag(self) -> str:
        """Its name in a local engine. With no slash, a mistyped pull can't reach a stranger's image."""
        return f"tpuenv:{self.name}"

    @cached_property
    def config(self) -> bytes:
        created = f"{self.lock.as_of}T00:00:00Z"
        return files.canonical(
            {
                "architecture": "amd64",
                "os": "linux",
                "created": created,
                "config": {
                    "Env": [f"{name}={value}" for name, value in sorted(environment(self.lock).items())],
                    "Cmd": ["python"],
                    "Labels": {
                        "org.opencontainers.image.title": self.name,
                        "tpuenv.accelerator": self.lock.accelerator,
                        "tpuenv.lock": self.lock.digest,
                    },
                },
                "rootfs": {"type": "layers", "diff_ids": [layer.diff_id for layer in self.layers]},
                "history": [
                    {"created": created, "created_by": f"tpuenv: {layer.name}"} for layer in self.layers
                ],
            }
        )

    @cached_property
    def manifest(self) -> bytes:
        kind = ZSTD_LAYER_TYPE if self.lock.compression == "zstd" else LAYER_TYPE
        return files.canonical(
            {
                "schemaVersion": 2,
                "mediaType": MANIFEST_TYPE,
                "config": descriptor(CONFIG_TYPE, self.config),
                "layers": [{"mediaType": kind, "digest": x.digest, "size": x.size} for x in self.layers],
            }
        )

    @property
    def digest(self) -> str:
        return files.digest(self.manifest)

    @property
    def identities(self) -> tuple[str, str]:
        """Its id in Docker's classic store, and in containerd's."""
        return files.digest(self.config), self.digest

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    def blob(self, layer: Layer) -> Path:
        return self.cache.path("blobs", layer.digest)

    def read(self, layer: Layer) -> Iterator[bytes]:
        """Gives the layer's bytes. A layer that is damaged in the cache is removed, to be made again."""
        hasher = hashlib.sha256()
        for chunk in files.file_chunks(self.blob(layer)):
            hasher.update(chunk)
            yield chunk
        if f"sha256:{hasher.hexdigest()}" != layer.digest:
            self.blob(layer).unlink(missing_ok=True)
            raise OutsideError(
                f"The layer {layer.name} in the cache is damaged, and was removed.",
                "Run the command again, which makes it anew.",
            )

    def decompressed(self, layer: Layer) -> IO[bytes]:
        """Opens the layer's tar, to be read forwards."""
        # This import takes 5 ms, which a build with nothing to do should not pay.
        from zlib_ng import gzip_ng

        # Damage must be reported as such, before it can look like a malformed archive.
        for _ in self.read(layer):
            parallel.checkpoint()
        if self.lock.compression == "zstd":
            packed = self.blob(layer).open("rb")
            return zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
        return cast(IO[bytes], gzip_ng.open(self.blob(layer)))  # type: ignore[no-untyped-call]

    @contextmanager
    def members(self, layer: Layer) -> Iterator[tarfile.TarFile]:
        with self.decompressed(layer) as stream, tarfile.TarFile(fileobj=stream) as archive:
            yield archive
