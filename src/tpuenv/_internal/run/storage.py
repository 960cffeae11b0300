"""Where a job can write. The image is read-only, and each place listed here outlasts the job.

The job's home and /tmp are folders of tpuenv's. The host's own would give it the user's keys, the sockets
of ssh-agent and tmux, and Python packages that no certificate covers.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from tpuenv._internal.engines.mounts import HUGGING_FACE, WORK, Mount
from tpuenv._internal.model import accelerators
from tpuenv._internal.run.host import Host, shell
from tpuenv._internal.run.job import Job
from tpuenv._internal.utils import ui
from tpuenv.errors import InputError

_SYSTEM = ("/usr", "/etc", "/var", "/run")
_TAKEN = (WORK, "/cache", "/tpuenv", "/opt/tpuenv", "/proc", "/sys")
_NEEDED = (
    *(
        "/bin",
        "/dev/shm",
        "/etc/ssl",
        "/lib",
        "/lib64",
        "/root",
        "/run",
        "/sbin",
        "/tmp",
        "/var/lib",
        "/var/tmp",
    ),
    *("/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/sbin", "/usr/share"),
)
_PRIVATE, _ORDINARY, _FOR_ALL = 0o700, 0o755, 0o1777
_UNCERTIFIED = "no certificate covers the packages that pip installed in earlier runs. To drop them, delete"
COMPILE_CACHE = "/cache/xla"
JAX_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
JAX_FOLDER = f"{COMPILE_CACHE}/jax"


def _home(job: Job, host: Host) -> Mount:
    """Root has a home of its own, since the user couldn't change the files that root leaves."""
    if job.root:
        return Mount(f"{host.kept}/root", "/root")
    return Mount(f"{host.kept}/home", "/tpuenv/home")


def _temporary(host: Host, target: str) -> Mount:
    """Workers may share a home over NFS, and each needs a /tmp/libtpu_lockfile of its own."""
    return Mount(f"{host.kept}/on-{host.name}{target}", target)


def _temporaries(host: Host) -> list[Mount]:
    # The host's /dev/shm won't do: systemd empties it of a user's files at each logout, also during a job.
    return [_temporary(host, target) for target in ("/tmp", "/var/tmp", "/dev/shm")]


def _pip_folder(job: Job, home: str) -> str:
    """What pip installs for one lock must not shadow the pins of another."""
    return f"{home}/.local/pip/{job.environment}"


def is_mounted(path: str, mounts: Sequence[Mount]) -> bool:
    return any(PurePosixPath(path).is_relative_to(mount.target) for mount in mounts)


def project_place(project: Path, mounts: Sequence[Mount], image_files: Sequence[str]) -> str:
    """Gives the path at which a job on this machine sees the project.

    That is the path which the user's editor knows, unless it would hide something that the job needs, or
    lie in another mount. It is /work then, and also when the user has mounted something in /work.
    """
    path = os.path.realpath(project)
    targets = [mount.target or os.path.realpath(project / mount.source) for mount in mounts]
    is_inside = any(PurePosixPath(path).is_relative_to(other) for other in (*_TAKEN, *targets))
    hides = any(PurePosixPath(other).is_relative_to(path) for other in (*_TAKEN, *_NEEDED, *image_files))
    is_work_changed = any(PurePosixPath(target).is_relative_to(WORK) for target in targets)
    return WORK if is_inside or hides or is_work_changed else path


def _kept(job: Job, host: Host) -> list[Mount]:
    """Gives the home and the temporary folders, but for those that the user's own mounts provide."""
    return [one for one in (_home(job, host), *_temporaries(host)) if not is_mounted(one.target, job.mounts)]


def mounts(job: Job, host: Host) -> list[Mount]:
    own = [
        Mount(host.folder, WORK),
        Mount(host.folder, job.folder),
        Mount(host.hugging_face, HUGGING_FACE),
        Mount(host.xla, COMPILE_CACHE),
        *_kept(job, host),
    ]
    return list({mount.target: mount for mount in (*own, *job.mounts)}.values())


def volumes(job: Job) -> dict[str, str]:
    """Names the engine's volume for each folder that apt-get writes. The engine fills it from the image."""
    targets = [target for target in _SYSTEM if job.root and not is_mounted(target, job.mounts)]
    return {target: f"tpuenv-{job.environment}-{target[1:]}" for target in targets}


def variables(job: Job, host: Host) -> dict[str, str]:
    home = _home(job, host).target
    return {
        "HOME": home,
        "PYTHONUSERBASE": _pip_folder(job, home),
        "HF_HOME": HUGGING_FACE,
        JAX_VARIABLE: JAX_FOLDER,
    }


def _folders(job: Job, host: Host) -> dict[str, int]:
    """Gives the mode of each folder that we make first, since the engine would make root its owner."""
    found = {host.hugging_face: _ORDINARY, host.xla: _ORDINARY, host.kept: _PRIVATE}
    found[_home(job, host).source] = _ORDINARY
    # Some programs, apt among them, change to another user before they write there.
    found |= {one.source: _FOR_ALL for one in _temporaries(host)}
    if job.root:
        found[_temporary(host, "/tmp/tpu_logs").source] = _FOR_ALL
    return found


def _mount_points(job: Job, host: Host) -> list[tuple[Mount, str]]:
    """Gives each of the user's folders that lies in a kept folder, with its mount point on the host."""
    return [
        (mount, outer.source + mount.target.removeprefix(outer.target))
        for mount in (*job.mounts, Mount(host.folder, job.folder))
        for outer in _kept(job, host)
        if is_mounted(mount.target, [outer])
    ]


def _libtpu_lock(host: Host) -> str:
    """A job of root's that is killed leaves this file, which would then stop libtpu in the user's jobs."""
    return _temporary(host, "/tmp/libtpu_lockfile").source


def prepare(job: Job, host: Host) -> None:
    """Makes the folders on this machine."""
    uid, gid = host.ids

    def make(folder: Path, mode: int) -> None:
        if os.path.lexists(folder):
            return
        make(folder.parent, _ORDINARY)
        folder.mkdir(mode, exist_ok=True)
        if mode == _FOR_ALL:
            folder.chmod(mode)
        os.chown(folder, uid, gid)

    for folder, mode in _folders(job, host).items():
        make(Path(folder), mode)
    for mount, point in _mount_points(job, host):
        # An earlier job may have left a link in the path, which on the host could lead anywhere.
        if Path(os.path.realpath(point)).is_relative_to(os.path.realpath(host.kept)):
            # Where we can't make a mount point, the engine does.
            with suppress(OSError):
                make(Path(point) if os.path.isdir(mount.source) else Path(point).parent, _ORDINARY)
    lock = Path(_libtpu_lock(host))
    if lock.is_file() and lock.stat().st_uid != uid:
        lock.unlink(missing_ok=True)
    installed = _pip_folder(job, _home(job, host).source)
    if any(Path(installed).glob("lib/*/site-packages/*")):
        ui.warn(f"{_UNCERTIFIED} {shell([installed])}")


def prepare_script(job: Job, host: Host) -> str:
    """Gives a shell script that does on a worker what `prepare` does here."""
    steps = [shell(["mkdir", "-p", "-m", f"{mode:o}", path]) for path, mode in _folders(job, host).items()]
    for mount, point in _mount_points(job, host):
        steps.append(f"if [ -d {shell([mount.source])} ]; then mkdir -p {shell([point])} || true; fi")
    lock, installed = shell([_libtpu_lock(host)]), shell([_pip_folder(job, _home(job, host).source)])
    steps.append(f"if [ -f {lock} ] && [ ! -O {lock} ]; then unlink {lock}; fi")
    steps.append(f"if [ -d {installed}/lib ]; then echo warning: {_UNCERTIFIED} {installed} >&2; fi")
    return " && ".join(steps)


def announce(job: Job, host: Host, say: Callable[[str], None], *, has_volumes: bool = True) -> None:
    """Says where the user will find what the job saves outside its folder."""
    names = {_home(job, host).target: "home", "/tmp": "/tmp"}
    for mount in _kept(job, host):
        if mount.target in names:
            say(f"The job's {names[mount.target]} is kept in {shell([mount.source])}")
    if has_volumes and volumes(job):
        say(f"What root changes in the system is kept in the volumes {' '.join(volumes(job).values())}")


def with_compile_cache(job: Job, location: str) -> Job:
    """Gives the job a cache at `location`, which is a bucket's URL or a source as `--mount` takes it."""
    if _has_own_compile_cache(job):
        raise InputError(
            f"--compile-cache and your own {JAX_VARIABLE} or {COMPILE_CACHE} disagree.", "Choose one."
        )
    if location.startswith("gs://"):
        return replace(job, env={JAX_VARIABLE: location, **job.env})
    if not location or "://" in location:
        raise InputError(f"{ui.brief(location)!r} can't hold a cache.", "Give a folder, or gs://BUCKET/PATH.")
    mounts = [*job.mounts, Mount(location, COMPILE_CACHE)]
    return replace(job, mounts=mounts, env={JAX_VARIABLE: JAX_FOLDER, **job.env})


def warn_unless_cache_is_shared(job: Job, accelerator: str, hosts: int | None = None) -> None:
    """Of a job's processes, only the first writes jax's cache, and all of them read it."""
    row = accelerators.table().get(accelerator)
    if (hosts or (row.hosts if row else 1)) > 1 and not _has_own_compile_cache(job):
        ui.warn(
            "jax fills its compilation cache on one worker alone, so the others compile in every run. "
            "Give --compile-cache a bucket, or a folder that all of them share"
        )


def _has_own_compile_cache(job: Job) -> bool:
    return JAX_VARIABLE in job.env or any(mount.target in (COMPILE_CACHE, JAX_FOLDER) for mount in job.mounts)
