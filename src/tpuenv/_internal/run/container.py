"""Describes a job as a container, and as a plain `docker run` or `podman run` command."""

from typing import TYPE_CHECKING

from tpuenv._internal.engines.base import ON_CPU, Container, Network
from tpuenv._internal.engines.users import RunAs
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.run import storage
from tpuenv._internal.run.host import AS_WORKERS_USER, Host
from tpuenv._internal.run.job import Job

if TYPE_CHECKING:
    from tpuenv._internal.engines.driver import Driver

CREDENTIALS = "/run/secrets/google.json"


def describe(job: Job, host: Host, tpu: Tpu | None, network: Network = "default") -> Container:
    env: dict[str, str | None] = {
        **storage.variables(job, host),
        # Docker's init then signals a shell's children and torch_xla's workers too.
        "TINI_KILL_PROCESS_GROUP": "1",
        "PYTHONUNBUFFERED": "1",
    }
    if not job.root:
        env["USER"] = host.login
    if not tpu:
        env.update(ON_CPU)
    env.update(job.env)
    stated = {name: value for name, value in env.items() if value is not None}
    inherited = [name for name in env if name not in stated]
    return Container(job.command, stated, tpu, storage.mounts(job, host), job.folder, network, inherited)


def command(driver: "Driver", job: Job, host: Host, container: Container, *extra: str) -> list[str]:
    flags = ["--detach" if job.detach else "--rm", *extra, "--init", f"--stop-timeout={job.grace}"]
    if job.name:
        flags.append(f"--name={job.name}")
    user = _user(driver, job, host)
    flags += user.flags
    flags += driver.flags(container)
    if job.privileged and "--privileged" not in flags:
        flags.append("--privileged")
    # Nothing stays writable but what `storage` keeps.
    flags += driver.read_only
    is_root = job.root or host.may_be_root or driver.is_rootless
    if is_root and not storage.is_mounted("/dev", job.mounts):
        flags += driver.read_only_dev()
    flags += [f"--volume={name}:{target}" for target, name in storage.volumes(job).items()]
    # A wrapper takes the place of the image's own command.
    words = [*user.wrapper, *(job.command or ["python"])] if user.wrapper else job.command
    return driver.command("run", *flags, job.image, *words, inherited=container.inherited)


def _user(driver: "Driver", job: Job, host: Host) -> RunAs:
    if job.root:
        return driver.as_root()
    return driver.as_user(*host.ids, host.groups) if host.is_here else AS_WORKERS_USER


def fill_usr_command(driver: "Driver", job: Job, *extra: str) -> list[str]:
    """Gives the command that must come before the job's, if it needs one.

    Docker mounts its init in /usr/sbin, where a volume hides it. So the volume is filled with a copy of
    /usr that has the init.
    """
    volume = storage.volumes(job).get("/usr")
    if volume is None or driver.name != "docker":
        return []
    once = "[ -e /new/.filled ] || { cp -a /usr/. /new && touch /new/.filled; }"
    flags = ["--rm", *extra, "--init", "--network=none", f"--volume={volume}:/new"]
    return driver.command("run", *flags, job.image, "flock", "/new", "sh", "-c", once)
