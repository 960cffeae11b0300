"""`install`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from tpuenv._internal.install import kernel, stage
from tpuenv._internal.layers import plan
from tpuenv._internal.model import machine
from tpuenv._internal.prefix import parts, tree
from tpuenv.api._call import AnyPath, Paths, Result, calling

if TYPE_CHECKING:
    from tpuenv.api._certify import CertifyResult


@dataclass(frozen=True, kw_only=True)
class InstallResult(Result):
    """The result of `install`. It isn't `ok` if it was certified and failed."""

    name: str
    prefix: Path
    python: Path
    lock: str
    """The digest of the lock that it was installed from."""
    kernel: str | None
    """The name of its Jupyter kernel."""
    magic: Path | None
    """The file that a notebook runs to get `%%tpuenv` cells."""
    certified: "CertifyResult | None" = None


def install(
    target: str | None = None,
    *,
    prefix: AnyPath,
    no_kernel: bool = False,
    exact: bool = False,
    overwrite: bool = False,
    certify: bool = False,
    no_tpu: bool = False,
    offline: bool = False,
    find_links: Paths = (),
    project: AnyPath | None = None,
    cache: AnyPath | None = None,
    log: TextIO | None = None,
) -> InstallResult:
    """Puts a target's interpreter and packages in a folder, with no container and no root.

    Args:
        target: The default is the shipped target that fits this machine's TPU.
        prefix: The folder. It must be new, empty, or an earlier prefix, in which your own files are kept.
        no_kernel: Leave out the Jupyter kernel and the cell magic.
        exact: Set aside the packages that you have added to the prefix. `certify` implies it.
        overwrite: Replace a Jupyter kernel of its name that tpuenv didn't write, or that was edited since.
        certify: Then run the smoke suite there.
        no_tpu: Install the variant without libtpu.
        offline: Use the cache alone.
        find_links: Folders in which to look for files first.
    """
    with calling(project, cache, log) as call:
        tpu = machine.detect()
        folder = tree.located(call.path(prefix))
        store = call.store(offline, find_links)
        lock, no_tpu = call.lock(target or stage.fitting_target(tpu), no_tpu, store)
        stage.warn_of_limits(lock, tpu)
        with store.cache.in_use():
            variant = stage.variant(lock, store, no_tpu, prefix=folder)
            if not no_kernel:
                kernel.check(folder, plan.variant(lock, variant.no_tpu)[1], overwrite)
            name = stage.lay_down(
                lock, folder, store, no_tpu=variant.no_tpu, kernel=not no_kernel, exact=exact or certify
            )
        registered = kernel.register(folder, name, overwrite)
        certified = None
        if certify:
            from tpuenv._internal.certify.stage import certify_installed
            from tpuenv.api._certify import stored

            found = certify_installed(folder, tpu=tpu, store=store, project=call.project)
            certified = stored(found, "simulated", None, call.warnings, folder)
        return InstallResult(
            name=name,
            prefix=folder,
            python=folder / "bin/python",
            lock=lock.digest,
            kernel=registered.name if registered else None,
            magic=folder / parts.MAGIC if (folder / parts.MAGIC).exists() else None,
            certified=certified,
            error=certified.error if certified else None,
            warnings=call.warnings,
            fallback=variant.fallback,
        )
