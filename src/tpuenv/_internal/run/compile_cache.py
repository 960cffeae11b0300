"""Where compiled programs are kept between runs."""

from dataclasses import replace

from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.model import accelerators
from tpuenv._internal.run.job import Job
from tpuenv._internal.utils import ui
from tpuenv.errors import InputError

FOLDER = "/cache/xla"
JAX_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
JAX_FOLDER = f"{FOLDER}/jax"


def kept_in(job: Job, location: str) -> Job:
    """Gives the job a cache at `location`, which is a bucket's URL or a source as `--mount` takes it."""
    if _is_chosen(job):
        raise InputError(f"--compile-cache and your own {JAX_VARIABLE} or {FOLDER} disagree.", "Choose one.")
    if location.startswith("gs://"):
        return replace(job, env={JAX_VARIABLE: location, **job.env})
    if not location or "://" in location:
        raise InputError(f"{ui.brief(location)!r} can't hold a cache.", "Give a folder, or gs://BUCKET/PATH.")
    mounts = [*job.mounts, Mount(location, FOLDER)]
    return replace(job, mounts=mounts, env={JAX_VARIABLE: JAX_FOLDER, **job.env})


def warn_unless_shared(job: Job, accelerator: str, hosts: int | None = None) -> None:
    """Of a job's processes, only the first writes jax's cache, and all of them read it."""
    row = accelerators.table().get(accelerator)
    if (hosts or (row.hosts if row else 1)) > 1 and not _is_chosen(job):
        ui.warn(
            "jax fills its compilation cache on one worker alone, so the others compile in every run. "
            "Give --compile-cache a bucket, or a folder that all of them share"
        )


def _is_chosen(job: Job) -> bool:
    return JAX_VARIABLE in job.env or any(mount.target in (FOLDER, JAX_FOLDER) for mount in job.mounts)
