"""`export`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TextIO

from tpuenv._internal.build import stage as building
from tpuenv._internal.install import bundle
from tpuenv._internal.install import stage as install
from tpuenv._internal.layers import plan, variants
from tpuenv._internal.lock import pylock, stage
from tpuenv._internal.model import written
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import checksums, user_files
from tpuenv.api._call import AnyPath, Paths, Result, calling, check_choice


@dataclass(frozen=True, kw_only=True)
class ExportResult(Result):
    """The result of `export`."""

    name: str
    """The target's name, or its variant's."""
    path: Path
    size: int


def export(
    target: str,
    *,
    format: Literal["pylock", "bundle", "cyclonedx"] = "pylock",
    output: AnyPath | None = None,
    overwrite: bool = False,
    no_kernel: bool = False,
    no_tpu: bool = False,
    offline: bool = False,
    find_links: Paths = (),
    project: AnyPath | None = None,
    cache: AnyPath | None = None,
    log: TextIO | None = None,
) -> ExportResult:
    """Writes a target's lock in a form that needs no tpuenv.

    Args:
        target: The target's name.
        format: A `pylock.toml` for pip and uv, a bundle that installs with no network, or the SBOM.
        output: The default is `pylock.toml`, the folder `TARGET-bundle`, or `TARGET.cdx.json`.
        overwrite: Replace files that tpuenv didn't write, or that were edited since.
        no_kernel: Leave the Jupyter kernel out of a bundle.
        no_tpu: Take the variant without libtpu.
        offline: Use the cache alone.
        find_links: Folders in which to look for files first.
    """
    with calling(project, cache, log) as call:
        check_choice("format", format, ("pylock", "bundle", "cyclonedx"))
        store = call.store(offline, find_links)
        lock, no_tpu = call.lock(target, no_tpu, store)
        with store.cache.in_use():
            if format == "bundle":
                path = call.path(output or f"{lock.target}-bundle")
                bundle.check(path, overwrite)
                variant = install.variant(lock, store, no_tpu)
                size = bundle.write(
                    lock, path, store, no_tpu=variant.no_tpu, kernel=not no_kernel, overwrite=overwrite
                )
            elif format == "cyclonedx":
                path = call.path(output or f"{lock.target}.cdx.json")
                file = user_files.claim(path, written.is_sbom, overwrite)
                variant = building.variant(lock, store, no_tpu)
                content = _sbom(lock, store, variant.no_tpu)
                file.write(content)
                size = len(content)
            else:
                path = call.path(output or "pylock.toml")
                file = user_files.claim(path, written.is_pylock, overwrite)
                # This file only names libtpu, so it doesn't matter whether the index would give it.
                variant = variants.choose(lock, store, no_tpu, is_made=lambda _: True)
                content = _pylock(call.project, lock, store, variant.no_tpu)
                file.write(content)
                size = len(content)
        _, name = plan.variant(lock, variant.no_tpu)
        return ExportResult(
            name=name, path=path, size=size, warnings=call.warnings, fallback=variant.fallback
        )


def _pylock(project: Project, lock: Manifest, store: Store, no_tpu: bool) -> bytes:
    with_requirements = stage.read(project, project.target(lock.target))
    assert with_requirements
    return checksums.filled(f"# {checksums.BLANK}\n{pylock.text(with_requirements, store, no_tpu)}".encode())


def _sbom(lock: Manifest, store: Store, no_tpu: bool) -> bytes:
    from tpuenv._internal.publish import sbom

    return sbom.document(building.build(lock, store, no_tpu=no_tpu))
