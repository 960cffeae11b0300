"""Chooses the image for a job: a published one, or a target's, which is built if need be."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tpuenv._internal.build.stage import build, variant
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.engines.mounts import WORK
from tpuenv._internal.layers import variants
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import Image
from tpuenv._internal.run import live, storage
from tpuenv._internal.run.chosen import Chosen
from tpuenv._internal.run.notices import Notices
from tpuenv._internal.run.request import Request
from tpuenv._internal.utils import ui

if TYPE_CHECKING:
    from tpuenv._internal.publish.verify import Published


def published(image: "Published") -> Chosen:
    main = image.certificate()
    return Chosen(
        name=main.name,
        image=str(image.reference),
        accelerator=main.predicate.accelerator,
        no_tpu=main.predicate.no_tpu,
        digest=image.reference.digest,
        lock=main.predicate.lock,
    )


def unbuilt(lock: Manifest, no_tpu: bool) -> Chosen:
    """Names a target's image without building it, which is enough for a dry run."""
    image = Image(lock, (), Cache(), no_tpu or bool(lock.unpinned))
    ui.say(f"The line needs {image.tag} in Docker: `tpuenv build {image.name}` puts it there.")
    return Chosen(image.name, image.tag, lock.accelerator, image.no_tpu, lock=lock.digest)


def built(
    request: Request,
    lock: Manifest,
    no_tpu: bool,
    project: Path,
    store: Store,
    notices: Notices,
    unpack: bool,
) -> tuple[Chosen, Image]:
    """Builds a target's image. The caller holds `store.cache.in_use()`."""
    needs_tpu = variants.required_by(request.require)
    taken = variant(lock, store, no_tpu, needs_tpu=needs_tpu, warn=notices.warn)
    folder = WORK
    if request.is_live:
        folder = storage.project_place(project, request.job().mounts, [pin.destination for pin in lock.files])
    is_live = any(package.is_editable for package in lock.packages)
    if is_live:
        image = live.image(lock, folder, store, taken.no_tpu, notices, unpack)
    else:
        image = build(lock, store, no_tpu=taken.no_tpu, unpack=unpack, warn=notices.warn)
    chosen = Chosen(
        name=image.name,
        image=image.tag,
        accelerator=lock.accelerator,
        no_tpu=image.no_tpu,
        digest=image.digest,
        fallback=taken.fallback,
        # What a job has installed with pip outlasts a new build of a live package.
        lock=replace(lock, packages=()).digest if is_live else lock.digest,
        is_live=is_live,
        folder=folder,
    )
    return chosen, image
