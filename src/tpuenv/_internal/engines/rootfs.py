"""An image's file system in a folder. Each layer is unpacked once, and hard links do the rest."""

from pathlib import Path

from tpuenv._internal.archive import folder
from tpuenv._internal.archive.entries import from_tar
from tpuenv._internal.cache import disk_space, inventory
from tpuenv._internal.oci.image import Image, Layer
from tpuenv._internal.utils import parallel, ui


def assemble(image: Image, root: Path) -> None:
    """Fills `root`. It shares its files with the cache, so it may only be mounted read-only."""
    largest_first = sorted(image.layers, key=lambda layer: -layer.size)
    found = parallel.each(lambda layer: image.cache.find_tree(layer.digest), largest_first, parallel.cores())
    if missing := [layer for layer, tree in zip(largest_first, found, strict=True) if tree is None]:
        disk_space.require(image.cache, "Unpacking the image", sum(layer.unpacked_size for layer in missing))
        size = sum(layer.size for layer in missing)
        with ui.progress(f"Unpacking {ui.count(len(missing), 'layer')}", size) as advance:

            def unpack(layer: Layer) -> None:
                _unpack(image, layer)
                advance(layer.size)

            parallel.each(unpack, missing, parallel.cores())
    for layer in image.layers:
        folder.overlay(str(image.cache.path("trees", layer.digest)), str(root))
    (root / inventory.NAME).unlink(missing_ok=True)


def _unpack(image: Image, layer: Layer) -> None:
    def fill(tree: Path) -> None:
        with image.members(layer) as archive:
            folder.write(from_tar(archive), tree)

    pins = (*image.lock.conda, *image.lock.wheels)
    image.cache.tree(layer.digest, fill, [pin.sha256 for pin in pins if pin.layer == layer.name])
