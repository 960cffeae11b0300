"""Making a prefix a Jupyter kernel of this user's."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from tpuenv._internal.prefix import kernel_spec
from tpuenv._internal.utils import ui, user_files


def check(prefix: Path, name: str, overwrite: bool) -> None:
    """Fails if the user has a kernel of this name that starts something else."""
    # A home that can't be written is no reason to go without the environment.
    with suppress(OSError):
        if kernel_spec.path(name).is_file() and not kernel_spec.starts(prefix, name):
            is_ours = partial(kernel_spec.is_ours, name=name)
            hint = "Move it, or add --no-kernel or --overwrite."
            user_files.claim(kernel_spec.path(name), is_ours, overwrite, hint)


def register(prefix: Path, name: str, overwrite: bool) -> Path | None:
    return kernel_spec.register(prefix, name, ui.warn, overwrite)
