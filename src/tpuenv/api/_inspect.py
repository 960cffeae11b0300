"""`inspect`."""

from contextlib import suppress
from dataclasses import dataclass

from tpuenv._internal.build import stage
from tpuenv._internal.oci.image import Layer
from tpuenv._internal.options.images import TargetOptions
from tpuenv.api._call import Call, Result
from tpuenv.api._function import takes
from tpuenv.errors import InputError


@dataclass(frozen=True)
class LayerUse:
    """A layer, and the other targets whose images have the very same one."""

    layer: Layer
    shared_with: list[str]


@dataclass(frozen=True, kw_only=True)
class InspectResult(Result):
    """The result of `inspect`."""

    name: str
    digest: str
    size: int
    unpacked_size: int
    layers: list[LayerUse]
    """The largest comes first."""


@takes(TargetOptions)
def inspect(options: TargetOptions, call: Call) -> InspectResult:
    """Builds a target's image if needed, and says where its bytes go."""
    store = call.store(options.offline, options.find_links)
    lock, no_tpu = call.lock(options.target, options.no_tpu, store)
    with store.cache.in_use():
        variant = stage.variant(lock, store, no_tpu)
        image = stage.build(lock, store, no_tpu=variant.no_tpu)
    keys = stage.layer_keys(lock, store, no_tpu=image.no_tpu)
    keys_of_others = {}
    for name in sorted(call.project.files().keys() - {lock.target}):
        # A target with no lock has no layers to share.
        with suppress(InputError):
            keys_of_others[name] = stage.layer_keys(call.project.lock(call.project.target(name)), store)
    layers = []
    for layer in sorted(image.layers, key=lambda layer: -layer.size):
        sharing = [
            name for name, theirs in keys_of_others.items() if theirs.get(layer.name) == keys[layer.name]
        ]
        layers.append(LayerUse(layer, sharing))
    return InspectResult(
        name=image.name,
        digest=image.digest,
        size=image.size,
        unpacked_size=sum(layer.unpacked_size for layer in image.layers),
        layers=layers,
        fallback=variant.fallback,
    )
