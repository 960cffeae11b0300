"""Pushes an image: first the layers that the registry lacks, and then the manifest."""

from collections.abc import Sequence
from pathlib import Path

from tpuenv._internal.oci.image import MANIFEST_TYPE, Image, Layer
from tpuenv._internal.registry.client import Repository
from tpuenv._internal.registry.refusals import Refusal
from tpuenv._internal.utils import files, parallel, ui
from tpuenv.errors import InputError

WORKERS = 4
MAX_LAYER = 10**10
"""ghcr.io takes no larger layer."""


class Push:
    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._sent: dict[str, int] = {}

    @property
    def uploaded_bytes(self) -> int:
        return sum(self._sent.values())

    def blob(self, digest: str, content: bytes | Path) -> None:
        if digest not in self._sent:
            self._sent[digest] = self.repository.put_blob(digest, content)

    def layer(self, layer: Layer, path: Path) -> None:
        if layer.size > MAX_LAYER:
            raise InputError(
                f"The layer {layer.name} is {ui.size(layer.size)}, and registries take {ui.size(MAX_LAYER)}.",
                "Keep data that large out of the image.",
            )
        self.blob(layer.digest, path)

    def image(self, image: Image, versions: Sequence[str]) -> None:
        """Uploads what is missing, and then points each of `versions`, a tag or the digest, at the image."""
        if all(self._points_at(version, image) for version in versions):
            return
        with ui.progress(f"Pushing what {self.repository.reference} lacks", image.size) as advance:

            def send(layer: Layer) -> None:
                self.layer(layer, image.blob(layer))
                advance(layer.size)

            parallel.each(send, sorted(image.layers, key=lambda layer: -layer.size), WORKERS)
        self.blob(files.digest(image.config), image.config)
        self.tag(image, versions)

    def tag(self, image: Image, versions: Sequence[str]) -> None:
        """Points each of `versions` at an image whose blobs are there already."""
        for version in versions:
            if not self._points_at(version, image):
                self.repository.put_manifest(version, MANIFEST_TYPE, image.manifest)

    def _points_at(self, version: str, image: Image) -> bool:
        try:
            return self.repository.digest_of(version) == image.digest
        except Refusal as refusal:
            # A Harbor project may forbid reading an image that is unsigned or has a known vulnerability.
            if refusal.status == 412:
                return False
            raise
