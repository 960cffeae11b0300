"""The build stage: plan the layers, make those that aren't cached, and describe the image."""

from functools import cache

from tpuenv._internal.conda.interpreter import require_linux
from tpuenv._internal.layers import making, plan, variants
from tpuenv._internal.layers.making import Made
from tpuenv._internal.layers.variants import Variant, Warn
from tpuenv._internal.model.manifest import Manifest, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import Image
from tpuenv._internal.utils import ui


def variant(
    lock: Manifest,
    store: Store,
    no_tpu: bool = False,
    *,
    needs_tpu: str = "",
    rebuild: bool = False,
    warn: Warn = ui.warn,
) -> Variant:
    """Chooses between the whole image and `-no-tpu`. A libtpu whose layer is cached needs no download."""
    steps = cache(lambda: plan.steps(lock, store))

    def has_layer(pin: Wheel) -> bool:
        own = [step for step in steps() if pin in step.pins]
        return not (rebuild or making.missing(own, store.cache))

    require_linux("Building an image")
    return variants.choose(lock, store, no_tpu, has_layer, needs_tpu, warn)


def build(
    lock: Manifest,
    store: Store,
    *,
    no_tpu: bool = False,
    rebuild: bool = False,
    made: Made | None = None,
    unpack: bool = False,
    warn: Warn = ui.warn,
) -> Image:
    """Makes a lock's image. The caller holds `store.cache.in_use()` for as long as it reads the layers.

    `rebuild` trusts nothing cached but the downloads. `made` is told of each new layer as soon as it exists.
    `unpack` is for an image that will run in the sandbox.
    """
    require_linux("Building an image")
    built, _ = plan.variant(lock, no_tpu)
    steps = plan.steps(built, store, rebuild)
    from_sources = [step for step in steps if any(isinstance(x, Wheel) and x.source for x in step.pins)]
    if not rebuild:
        from_sources = making.missing(from_sources, store.cache)
    if from_sources:
        from tpuenv._internal.sdist import from_source

        from_source.ensure([pin for step in from_sources for pin in step.pins], lock, store, rebuild)
    layers = making.layers(steps, store, rebuild, made, unpack)
    for layer in layers:
        for note in layer.notes:
            warn(note)
    return Image(lock, layers, store.cache, no_tpu or bool(lock.unpinned))


def layer_keys(lock: Manifest, store: Store, *, no_tpu: bool = False) -> dict[str, str]:
    """Gives each layer's key without building it. Layers with equal keys have equal bytes."""
    built, _ = plan.variant(lock, no_tpu)
    return {step.name: step.key for step in plan.steps(built, store)}
