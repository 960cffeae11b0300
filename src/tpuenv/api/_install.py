"""`install`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tpuenv._internal.install import stage
from tpuenv._internal.layers import plan
from tpuenv._internal.model import machine
from tpuenv._internal.options.images import InstallOptions
from tpuenv._internal.prefix import kernel_spec, parts, tree
from tpuenv._internal.utils import ui
from tpuenv.api._call import Call, Result, takes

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


@takes(InstallOptions)
def install(options: InstallOptions, call: Call) -> InstallResult:
    """Puts a target's interpreter and packages in a folder, with no container and no root."""
    tpu = machine.detect()
    folder = tree.located(call.path(options.prefix))
    store = call.store(options.offline, options.find_links)
    lock, no_tpu = call.lock(options.target or stage.fitting_target(tpu), options.no_tpu, store)
    stage.warn_of_limits(lock, tpu)
    with store.cache.in_use():
        variant = stage.variant(lock, store, no_tpu, prefix=folder)
        if not options.no_kernel:
            stage.check_kernel(folder, plan.variant(lock, variant.no_tpu)[1], options.overwrite)
        name = stage.lay_down(
            lock,
            folder,
            store,
            no_tpu=variant.no_tpu,
            kernel=not options.no_kernel,
            exact=options.exact or options.certify,
        )
    registered = kernel_spec.register(folder, name, ui.warn, options.overwrite)
    certified = None
    if options.certify:
        from tpuenv._internal.certify.stage import certify_installed
        from tpuenv.api._certify import stored

        found = certify_installed(folder, tpu=tpu, store=store, project=call.project)
        certified = stored(found, "simulated", None, call, folder)
    return InstallResult(
        name=name,
        prefix=folder,
        python=folder / "bin/python",
        lock=lock.digest,
        kernel=registered.name if registered else None,
        magic=folder / parts.MAGIC if (folder / parts.MAGIC).exists() else None,
        certified=certified,
        error=certified.error if certified else None,
        fallback=variant.fallback,
    )
