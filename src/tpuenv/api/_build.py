"""`build` and `inspect`."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tpuenv._internal.build import stage
from tpuenv._internal.certify.rebuild import Difference, differences
from tpuenv._internal.certify.records import Records
from tpuenv._internal.layers import plan
from tpuenv._internal.model import certificate
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci import layout, reference
from tpuenv._internal.oci.image import Image, Layer
from tpuenv._internal.options.images import BuildOptions, TargetOptions
from tpuenv._internal.utils import ui
from tpuenv.api._call import Call, Result, takes
from tpuenv.errors import FaultError, InputError

if TYPE_CHECKING:
    from tpuenv._internal.registry.push import Push

__all__ = ["BuildResult", "Difference", "InspectResult", "Layer", "LayerUse", "build", "inspect"]


@dataclass(frozen=True, kw_only=True)
class BuildResult(Result):
    """The result of `build`. It isn't `ok` if the image differs from the expected one."""

    name: str
    digest: str
    size: int
    """The compressed size, in bytes."""
    lock: str
    """The digest of the lock that it was built from."""
    no_tpu: bool
    layers: tuple[Layer, ...]
    tag: str | None = None
    """Its name in Docker, if it was loaded."""
    output: Path | None = None
    reference: str | None = None
    """Where it was pushed."""
    uploaded_bytes: int = 0
    expected: str | None = None
    """The digest that it was compared with."""
    differences: list[Difference] = field(default_factory=list)


@takes(BuildOptions)
def build(options: BuildOptions, call: Call) -> BuildResult:
    """Builds a target's image from its lock, in the cache.

    With `load=None` it is loaded only if Docker answers and the image goes nowhere else.
    """
    store = call.store(options.offline, options.find_links)
    rebuild = options.rebuild or options.expect is not None
    lock, no_tpu = call.lock(options.target, options.no_tpu, store, rebuild)
    folder = None if options.output is None else call.path(options.output)
    if folder:
        layout.check_folder(folder)
    expected = None if options.expect is None else _expected(str(options.expect), call)
    pushing, push_tag = _destination(options.push, lock.target, store) if options.push else (None, "")
    with store.cache.in_use():
        # Layers are uploaded as they are made, unless a comparison must come first.
        made = pushing.layer if pushing and not expected else None
        needs_tpu = ""
        if expected and expected.predicate.no_tpu:
            no_tpu = True
        elif expected:
            needs_tpu = "the certificate is of the whole image"
        variant = stage.variant(lock, store, no_tpu, needs_tpu=needs_tpu, rebuild=rebuild)
        if folder:
            layout.claim(folder, plan.variant(lock, variant.no_tpu)[1], options.overwrite)
        image = stage.build(lock, store, no_tpu=variant.no_tpu, rebuild=rebuild, made=made)
        found = differences(image, expected) if expected else []
        if folder:
            layout.write(image, folder, overwrite=options.overwrite)
        pushed_as = None
        if pushing and not found:
            from tpuenv._internal.publish.stage import push_uncertified

            push_uncertified(image, pushing, push_tag)
            pushed_as = str(pushing.repository.reference.tagged(push_tag))
        goes_elsewhere = folder or pushing or expected
        tag = None
        if options.load or (options.load is None and not goes_elsewhere):
            tag = _load(image, required=bool(options.load))
    return BuildResult(
        name=image.name,
        digest=image.digest,
        size=image.size,
        lock=lock.digest,
        no_tpu=image.no_tpu,
        layers=image.layers,
        tag=tag,
        output=folder,
        reference=pushed_as,
        uploaded_bytes=pushing.uploaded_bytes if pushing else 0,
        expected=expected.digest if expected else None,
        differences=found,
        error=_mismatch(expected, found) if expected and found else None,
        fallback=variant.fallback,
    )


def _expected(text: str, call: Call) -> Certificate:
    if not text.startswith("sha256:"):
        return certificate.read(call.path(text))
    if text.removeprefix("sha256:").isalnum() and (stored := Records().all(text)):
        return stored[-1]
    raise InputError(f"No certificate for {text} is stored here.", "Give the certificate's file.")


def _mismatch(expected: Certificate, found: list[Difference]) -> FaultError:
    return FaultError(
        f"The rebuild is not {expected.digest}:{ui.indented(one.message for one in found)}",
        f"That certificate came from tpuenv {expected.predicate.tpuenv}; use the same release and lock.",
    )


def _destination(text: str, target: str, store: Store) -> "tuple[Push, str]":
    from tpuenv._internal.publish.stage import check_own_tag
    from tpuenv._internal.registry.client import Repository
    from tpuenv._internal.registry.push import Push

    wanted = reference.parse(text)
    check_own_tag(wanted, target)
    return Push(Repository(wanted, store.http, push=True)), wanted.tag


def _load(image: Image, required: bool) -> str | None:
    """Loads the image into Docker, and gives its name there."""
    from tpuenv._internal.engines.base import Unavailable
    from tpuenv._internal.engines.driver import Docker

    try:
        Docker().load(image)
    except Unavailable:
        if required:
            raise
        return None
    return image.tag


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
