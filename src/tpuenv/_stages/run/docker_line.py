"""A job as a plain `docker run` command."""

import re

from tpuenv._ground.model.machine import Tpu
from tpuenv._means.engines.base import ON_CPU, SHARED_MEMORY, Container, flags
from tpuenv._means.engines.client import Client
from tpuenv._means.engines.mounts import HUGGING_FACE, WORK, Mount
from tpuenv._stages.run import compile_cache
from tpuenv._stages.run.host import Host
from tpuenv._stages.run.job import Job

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


def mounts(job: Job, host: Host) -> list[Mount]:
    own = [
        Mount(host.folder, WORK),
        Mount(host.hugging_face, HUGGING_FACE),
        Mount(host.xla, compile_cache.FOLDER),
    ]
    return list({mount.target: mount for mount in (*own, *job.mounts)}.values())


def variables(job: Job, host: Host, tpu: Tpu | None) -> dict[str, str | None]:
    env: dict[str, str | None] = {
        "HF_HOME": HUGGING_FACE,
        compile_cache.JAX_VARIABLE: compile_cache.JAX_FOLDER,
        # Docker's init then signals a shell's children and torch_xla's workers too.
        "TINI_KILL_PROCESS_GROUP": "1",
        "PYTHONUNBUFFERED": "1",
    }
    if not job.root:
        env |= {"HOME": "/tmp", "USER": host.login}
    if not tpu:
        env.update(ON_CPU)
    env.update(job.env)
    return env


def command(client: Client, job: Job, host: Host, tpu: Tpu | None, *extra: str) -> list[str]:
    words = ["run", "--detach" if job.detach else "--rm", *extra, "--init", f"--stop-timeout={job.grace}"]
    own_flags = client.run_flags(as_user=not job.root)
    words += own_flags
    if job.name:
        words.append(f"--name={job.name}")
    if tpu:
        words += flags(Container((), tpu=tpu))
    else:
        words.append(f"--shm-size={SHARED_MEMORY >> 30}g")
    if job.privileged and "--privileged" not in words:
        words.append("--privileged")
    if not job.root:
        groups = () if "--group-add=keep-groups" in own_flags else host.groups
        words += [f"--user={host.user}", *(f"--group-add={group}" for group in groups)]
    env = variables(job, host, tpu)
    words += [*map(_mount, mounts(job, host)), f"--workdir={WORK}"]
    words += [f"--env={name}" if value is None else f"--env={name}={value}" for name, value in env.items()]
    passing = [name for name, value in env.items() if value is None]
    return client.command(*words, job.image, *job.command, passing=passing)
