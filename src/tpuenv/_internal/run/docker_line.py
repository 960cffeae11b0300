"""A job as a plain `docker run` command."""

import re

from tpuenv._internal.engines.base import ON_CPU, Container, flags
from tpuenv._internal.engines.client import Client, PodmanClient
from tpuenv._internal.engines.mounts import WORK, Mount
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.run import storage
from tpuenv._internal.run.host import Host
from tpuenv._internal.run.job import Job

CREDENTIALS = "/run/secrets/google.json"


def _csv_field(text: str) -> str:
    if not re.search('[",\r\n]', text):
        return text
    return '"' + text.replace('"', '""') + '"'


def _mount(mount: Mount) -> str:
    """Gives the flag for one mount. Docker reads its value as a line of CSV."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    if mount.read_only:
        fields.append("readonly")
    return "--mount=" + ",".join(map(_csv_field, fields))


def _file_system(client: Client, job: Job, host: Host) -> list[str]:
    """Gives the flags that leave nothing writable but what `storage` keeps."""
    words = list(client.read_only)
    if (job.root or host.may_be_root) and not storage.is_mounted("/dev", job.mounts):
        words += client.read_only_dev()
    for target, name in storage.volumes(job).items():
        words.append(f"--volume={name}:{target}")
    return words + [_mount(mount) for mount in storage.mounts(job, host)]


def variables(job: Job, host: Host, tpu: Tpu | None) -> dict[str, str | None]:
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
    return env


def filling(client: Client, job: Job, *extra: str) -> list[str]:
    """Gives the command that must come before the job's, if it needs one.

    Docker mounts its init in /usr/sbin, where a volume hides it. So the volume is filled with a copy of
    /usr that has the init.
    """
    volume = storage.volumes(job).get("/usr")
    if volume is None or isinstance(client, PodmanClient):
        return []
    once = "[ -e /new/.filled ] || { cp -a /usr/. /new && touch /new/.filled; }"
    words = ["run", "--rm", *extra, "--init", "--network=none", f"--volume={volume}:/new", job.image]
    return client.command(*words, "flock", "/new", "sh", "-c", once)


def command(client: Client, job: Job, host: Host, tpu: Tpu | None, *extra: str) -> list[str]:
    words = ["run", "--detach" if job.detach else "--rm", *extra, "--init", f"--stop-timeout={job.grace}"]
    own_flags = client.run_flags(as_user=not job.root)
    words += own_flags
    if job.name:
        words.append(f"--name={job.name}")
    if tpu:
        words += flags(Container((), tpu=tpu))
    if job.privileged and "--privileged" not in words:
        words.append("--privileged")
    if not job.root:
        groups = () if "--group-add=keep-groups" in own_flags else host.groups
        words += [f"--user={host.user}", *(f"--group-add={group}" for group in groups)]
    env = variables(job, host, tpu)
    words += [*_file_system(client, job, host), f"--workdir={WORK}"]
    words += [f"--env={name}" if value is None else f"--env={name}={value}" for name, value in env.items()]
    passing = [name for name, value in env.items() if value is None]
    return client.command(*words, job.image, *job.command, passing=passing)
