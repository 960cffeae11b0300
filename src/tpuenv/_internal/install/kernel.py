"""Making a prefix a Jupyter kernel of this user's."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from tpuenv._internal.prefix import kernel_spec
from tpuenv._internal.utils import ui, user_files
from tpuenv.errors import InputError


def _claim(name: str, overwrite: bool) -> user_files.Output:
    hint = "Move it, or add --no-kernel or --overwrite."
    return user_files.claim(kernel_spec.path(name), partial(kernel_spec.is_ours, name=name), overwrite, hint)


def check(prefix: Path, name: str, overwrite: bool) -> None:
    """Fails if the user has a kernel of this name that starts something else."""
    # A home that can't be written is no reason to go without the environment.
    with suppress(OSError):
        if kernel_spec.path(name).is_file() and not kernel_spec.starts(prefix, name):
            _claim(name, overwrite)


def register(prefix: Path, name: str, overwrite: bool) -> Path | None:
    """Gives the kernel's folder, if the prefix has a kernel and the user's home can be written."""
    if not (prefix / kernel_spec.LAUNCHER).exists():
        return None
    folder = kernel_spec.path(name).parent
    try:
        if overwrite or not kernel_spec.starts(prefix, name):
            _claim(name, overwrite).write(kernel_spec.content(prefix, name))
    except (OSError, InputError) as error:
        ui.warn(f"no Jupyter kernel was added, and JUPYTER_DATA_DIR moves its folder: {error}")
        return None
    return folder
