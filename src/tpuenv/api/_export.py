"""`export`."""

from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.build import stage as building
from tpuenv._internal.install import bundle
from tpuenv._internal.install import stage as install
from tpuenv._internal.layers import plan, variants
from tpuenv._internal.lock import lockfile, pylock
from tpuenv._internal.model import written
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.options.images import ExportOptions
from tpuenv._internal.utils import checksums, user_files
from tpuenv.api._call import Call, Result, takes


@dataclass(frozen=True, kw_only=True)
class ExportResult(Result):
    """The result of `export`."""

    name: str
    """The target's name, or its variant's."""
    path: Path
    size: int


@takes(ExportOptions)
def export(options: ExportOptions, call: Call) -> ExportResult:
    """Writes a target's lock in a form that needs no tpuenv."""
    store = call.store(options.offline, options.find_links)
    lock, no_tpu = call.lock(options.target, options.no_tpu, store)
    with store.cache.in_use():
        if options.format == "bundle":
            path = call.path(options.output or f"{lock.target}-bundle")
            bundle.check(path, options.overwrite)
            variant = install.variant(lock, store, no_tpu)
            size = bundle.write(
                lock,
                path,
                store,
                no_tpu=variant.no_tpu,
                kernel=not options.no_kernel,
                overwrite=options.overwrite,
            )
        elif options.format == "cyclonedx":
            path = call.path(options.output or f"{lock.target}.cdx.json")
            file = user_files.claim(path, written.is_sbom, options.overwrite)
            variant = building.variant(lock, store, no_tpu)
            content = _sbom(lock, store, variant.no_tpu)
            file.write(content)
            size = len(content)
        else:
            path = call.path(options.output or "pylock.toml")
            file = user_files.claim(path, written.is_pylock, options.overwrite)
            # This file only names libtpu, so it doesn't matter whether the index would give it.
            variant = variants.choose(lock, store, no_tpu, is_made=lambda _: True)
            content = _pylock(call.project, lock, store, variant.no_tpu)
            file.write(content)
            size = len(content)
    _, name = plan.variant(lock, variant.no_tpu)
    return ExportResult(name=name, path=path, size=size, fallback=variant.fallback)


def _pylock(project: Project, lock: Manifest, store: Store, no_tpu: bool) -> bytes:
    with_requirements = lockfile.read(project, project.target(lock.target))
    assert with_requirements
    return checksums.filled(f"# {checksums.BLANK}\n{pylock.text(with_requirements, store, no_tpu)}".encode())


def _sbom(lock: Manifest, store: Store, no_tpu: bool) -> bytes:
    from tpuenv._internal.publish import sbom

    return sbom.document(building.build(lock, store, no_tpu=no_tpu))
