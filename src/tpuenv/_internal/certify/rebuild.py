"""Comparing a rebuilt image with the one that a certificate is about."""

from itertools import islice, zip_longest

import msgspec

from tpuenv._internal.model.certificate import Certificate, LayerRecord
from tpuenv._internal.oci.image import Image, Layer
from tpuenv._internal.oci.layer import FINGERPRINT


class Difference(msgspec.Struct, frozen=True):
    message: str
    layer: str | None = None
    file: str | None = None


def record(layer: Layer) -> LayerRecord:
    return LayerRecord(layer.name, layer.digest, layer.diff_id, layer.size, layer.fingerprints)


def differences(image: Image, expected: Certificate) -> list[Difference]:
    """Lists how the image differs from the certified one. The list is empty only if they are the same."""
    if image.digest == expected.digest:
        return []
    found = []
    if image.lock.digest != expected.predicate.lock:
        found.append(Difference("the certificate is for another lock"))
    theirs = {layer.name: layer for layer in expected.predicate.layers}
    if not theirs:
        return found or [Difference("the certificate lists no layers")]
    for layer in image.layers:
        other = theirs.pop(layer.name, None)
        if other is None:
            found.append(Difference(f"layer {layer.name} is not in the certified image", layer.name))
        elif other.digest != layer.digest:
            found.append(_within(image, layer, other))
    found += [Difference(f"layer {name} is only in the certified image", name) for name in theirs]
    return found or [Difference("the layers are the same; their order or the configuration differs")]


def _within(image: Image, layer: Layer, other: LayerRecord) -> Difference:
    if layer.diff_id == other.diff_id:
        return Difference(f"layer {layer.name} has the same files, compressed differently", layer.name)
    pairs = enumerate(zip_longest(layer.fingerprints, other.fingerprints))
    position = next((offset // FINGERPRINT for offset, (own, theirs) in pairs if own != theirs), None)
    if position is None:
        return Difference(f"layer {layer.name} differs", layer.name)
    with image.members(layer) as archive:
        *_, member = islice(archive, position + 1)
    where = "first differs at" if position * FINGERPRINT < len(layer.fingerprints) else "lacks files after"
    return Difference(f"layer {layer.name} {where} /{member.name}", layer.name, f"/{member.name}")
