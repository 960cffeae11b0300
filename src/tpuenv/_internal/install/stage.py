"""The install stage: a lock's environment in a folder of this machine."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.layers import plan, variants
from tpuenv._internal.layers.variants import Variant
from tpuenv._internal.model import machine, project
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.model.manifest import PREFIX, Manifest, Pin, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import kernel_spec, packages, tree
from tpuenv._internal.sdist import from_source
from tpuenv._internal.utils import ui, user_files
from tpuenv.errors import FaultError, InputError


def fitting_target(tpu: Tpu | None) -> str:
    """Names the shipped target for this machine's TPU or notebook service."""
    platform = machine.platform()
    if not (tpu or platform):
        raise InputError("This machine has no TPU to choose a target by.", "Name one from `tpuenv list`.")
    name = project.best_lock(project.shipped_locks(), platform, tpu.generation if tpu else "").target
    ui.say(f"Taking {name}, for {tpu or platform}")
    return name


def warn_of_limits(lock: Manifest, tpu: Tpu | None) -> None:
    """Says what will keep the installed environment from working as its image would."""
    if tpu:
        _warn_of_tpu(lock, tpu)
    has_system_packages = any(pin.layer != "os" for pin in lock.debs)
    has_files_elsewhere = any(not pin.destination.startswith(PREFIX) for pin in lock.files)
    if has_system_packages or has_files_elsewhere:
        ui.warn("the target's system packages and [files] are only in its image")


def _warn_of_tpu(lock: Manifest, tpu: Tpu) -> None:
    if not lock.accelerator.startswith(f"{tpu.generation}-"):
        fitting = project.best_lock(project.shipped_locks(), machine.platform(), tpu.generation).target
        ui.warn(f"{lock.target} is for a {lock.accelerator}, and this machine has {tpu}; {fitting} fits best")
    for pid, command in tpu.holders().items():
        if pid in machine.ancestors() or "kernel" in command:
            ui.warn("a notebook's kernel holds the TPU. Restart the session to free it.")
        else:
            ui.warn(f"process {pid} ({command[:60]}) holds the TPU. End it to free it.")


def variant(
    lock: Manifest, store: Store, no_tpu: bool = False, *, needs_tpu: str = "", prefix: Path | None = None
) -> Variant:
    """Chooses between the whole environment and `-no-tpu`, which never replaces a whole one unasked."""
    held: list[str] = []
    with suppress(InputError, FaultError):
        if prefix:
            held = [pin.sha256 for pin in tree.installed(prefix).wheels if pin.name in LIBTPUS]
    if held:
        needs_tpu = needs_tpu or f"{prefix} has one now"

    def is_made(pin: Wheel) -> bool:
        return pin.sha256 in held or packages.is_unpacked(pin, store)

    return variants.choose(lock, store, no_tpu, is_made, needs_tpu)


def check_kernel(prefix: Path, name: str, overwrite: bool) -> None:
    """Fails if the user has a Jupyter kernel of this name that starts something else."""
    # A home that can't be written is no reason to go without the environment.
    with suppress(OSError):
        if kernel_spec.path(name).is_file() and not kernel_spec.starts(prefix, name):
            is_ours = partial(kernel_spec.is_ours, name=name)
            hint = "Move it, or add --no-kernel or --overwrite."
            user_files.claim(kernel_spec.path(name), is_ours, overwrite, hint)


def obtain(pins: Sequence[Pin], lock: Manifest, store: Store) -> None:
    """Brings these packages into the store, by building or downloading them."""
    from_source.ensure(pins, lock, store)
    store.fetch_all(pins)


def lay_down(
    lock: Manifest,
    prefix: Path,
    store: Store,
    *,
    no_tpu: bool = False,
    kernel: bool = False,
    exact: bool = False,
) -> str:
    """Makes or replaces `prefix`, and gives its name. The caller holds `store.cache.in_use()`."""
    chosen, name = plan.variant(lock, no_tpu)
    # The project's code stays where it is, so that an edit takes effect at once.
    chosen = replace(chosen, packages=tuple(replace(one, is_editable=True) for one in chosen.packages))
    tree.install(chosen, name, prefix, store, lambda pins: obtain(pins, chosen, store), kernel, exact)
    return name
