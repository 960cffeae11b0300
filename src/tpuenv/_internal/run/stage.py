"""The run stage: start one job on this machine or on a slice, or describe it for GKE."""

import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tpuenv._internal.engines import choice
from tpuenv._internal.engines.base import Container, Network, machine_variables
from tpuenv._internal.engines.driver import OWN_FAILURE, Docker, Driver
from tpuenv._internal.engines.sandbox import Sandbox
from tpuenv._internal.model import accelerators, machine
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.settings import Settings
from tpuenv._internal.oci.image import Image
from tpuenv._internal.run import container, gcloud, host, signals, storage
from tpuenv._internal.run.choice import Chosen
from tpuenv._internal.run.job import Job
from tpuenv._internal.run.remote import Remote
from tpuenv._internal.run.request import Request, on_host
from tpuenv._internal.run.scripts import Scripts
from tpuenv._internal.utils import process, ui
from tpuenv.errors import InputError, OutsideError

_STDOUT = 1


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What was started, or would be."""

    status: int | None = None
    """The command's exit status. It is None if nothing was started, or if it was detached."""
    command: list[str] = field(default_factory=list)
    """The `docker`, `podman` or `gcloud` command that starts the job. The sandbox has none."""
    prepare: list[str] = field(default_factory=list)
    """After a dry run, the command that comes first. A slice has one, and so has `root` under Docker."""
    manifest: dict[str, Any] | None = None
    """The JobSet."""
    script: str = ""
    """A dry run's commands as shell lines, or the JobSet as YAML."""
    follow: str = ""
    """The shell line that shows a detached job's output."""
    stop: str = ""
    """The shell line that stops a detached job."""


def choose_engine(request: Request, os_path: Path, store: Store) -> Driver | Sandbox:
    """Gives the first engine that works here and can do what the request asks."""
    if request.engine and (what := _unsupported(request.engine, request)):
        raise InputError(f"--engine {request.engine} can't do {what}.", "Drop one of the two.")
    if request.dry_run:
        driver = choice.driver(request.engine or "docker", request.sudo)
        driver.learn_whether_rootless()
        return driver
    able = [name for name in choice.NAMES if not _unsupported(name, request)]
    names = [request.engine] if request.engine else able
    return choice.first_working(names, os_path, store, sudo=request.sudo, for_job=True)


def _unsupported(engine: str, request: Request) -> str:
    """Names what the request has that this engine can't do, if anything."""
    if engine != "docker" and request.sudo:
        return "--sudo"
    if engine != "sandbox":
        return ""
    needs_container = {
        "a published image": "/" in request.target,
        "--detach": request.detach,
        "--dry-run": request.dry_run,
        "--privileged": request.privileged,
    }
    return next((what for what, is_given in needs_container.items() if is_given), "")


def launch(
    request: Request, job: Job, chosen: Chosen, folder: Path, engine: Driver | Sandbox | None = None
) -> Launch:
    """Starts the job where the request says. On this machine it runs in `folder`, under `engine`."""
    job = replace(job, image=chosen.image, environment=chosen.environment)
    if chosen.no_tpu and (request.jobset or request.slice):
        ui.warn(f"{chosen.name} has no libtpu, so it can't use the slice's chips")
    if engine:
        return _here(request, job, chosen, folder, engine)
    if request.jobset:
        return _for_gke(request, job, chosen)
    return _on_slice(request, job, chosen)


def _local_tpu(request: Request, chosen: Chosen) -> tuple[Tpu | None, str]:
    """Gives the TPU to pass into the container, if any, and the name of its type."""
    named = request.accelerator or chosen.accelerator
    if request.cpu or chosen.no_tpu:
        return None, named
    if tpu := machine.detect():
        tpu.require_nodes("--cpu")
        if named in accelerators.table() and tpu.fits(accelerators.find(named)):
            return tpu, named
        row = tpu.accelerator()
        return tpu, row.accelerator_type if row else f"machine with {tpu}"
    if request.dry_run:
        ui.say(f"This machine has no TPU, so the line is for a {named}.")
        return machine.expected(named), named
    ui.warn("this machine has no TPU, so the command runs on the CPU")
    return None, named


def _network(request: Request, tpu: Tpu | None) -> Network:
    if tpu is None and Settings().index_only:
        if request.host_network:
            raise InputError("TPUENV_INDEX_ONLY forbids --host-network.", "Drop one of the two.")
        return "none"
    return "host" if request.host_network else "default"


def _here(request: Request, job: Job, chosen: Chosen, folder: Path, engine: Driver | Sandbox) -> Launch:
    tpu, accelerator = _local_tpu(request, chosen)
    chosen.admit(accelerator, request.require)
    caller = host.here(tpu.nodes if tpu else (), folder)
    env: dict[str, str | None] = {}
    if tpu:
        env.update(machine_variables())
        storage.warn_unless_cache_is_shared(job, accelerator)
    if "HF_TOKEN" in os.environ:
        env["HF_TOKEN"] = None
    job = on_host(replace(job, env={**env, **job.env}), caller, request.google_credentials)

    terminal = not (job.detach or request.stdout_to_stderr) and sys.stdin.isatty() and sys.stdout.isatty()
    # With no terminal, the image's own command reads Python from standard input.
    if terminal and not job.command:
        job = replace(job, command=["bash"])
    network = _network(request, tpu)
    if isinstance(engine, Sandbox) and os.geteuid() == 0 and not caller.may_be_root:
        # Under sudo the sandbox stays root, and must leave no file of root's in the user's home.
        job = replace(job, root=True)
    storage.prepare(job, caller)
    if not request.dry_run:
        storage.announce(job, caller, has_volumes=isinstance(engine, Driver))
    stdout = process.STDERR if request.stdout_to_stderr else None
    wanted = container.describe(job, caller, tpu, network)
    if isinstance(engine, Sandbox):
        assert chosen.built
        return _in_sandbox(engine, chosen.built, wanted, terminal, stdout)

    flags = [] if job.detach else ["--interactive"]
    if terminal:
        flags.append("--tty")
    pulling = [] if chosen.reference else ["--pull=never"]
    first = container.fill_usr_command(engine, job, *pulling)
    line = container.command(engine, job, caller, wanted, *flags, *pulling)
    if request.dry_run:
        script = " && ".join(host.shell(command) for command in (first, line) if command)
        return Launch(script=script, command=line, prepare=first)
    if chosen.reference:
        engine.pull(chosen.reference)
    if first:
        process.run(first)
    return _in_container(engine, job, line, terminal, stdout)


def _in_sandbox(
    sandbox: Sandbox, image: Image, wanted: Container, terminal: bool, stdout: int | None
) -> Launch:
    def send(pid: int, name: str) -> bool:
        # A terminal has sent its Ctrl-C to the job already.
        return not (terminal and name == "INT") and signals.to_sandbox(pid, name)

    names = [*wanted.inherited, "TERM"] if terminal else wanted.inherited
    env = {name: os.environ[name] for name in names if name in os.environ}
    wanted = replace(wanted, command=wanted.command or ["python"])
    with image.cache.in_use(), sandbox.job_command(image, wanted, terminal=terminal) as line:
        return Launch(status=signals.wait_for_job(line, send, terminal=terminal, stdout=stdout, env=env))


def _in_container(driver: Driver, job: Job, line: list[str], terminal: bool, stdout: int | None) -> Launch:
    def send(pid: int, name: str) -> bool:
        return signals.to_container(driver.command("kill", f"--signal={name}", job.name), pid)

    if job.detach:
        process.run(line)
        follow = host.shell(driver.command("logs", "--follow", job.name))
        return Launch(command=line, follow=follow, stop=host.shell(driver.command("stop", job.name)))
    status = signals.wait_for_job(line, send, terminal=terminal, stdout=stdout)
    if status == OWN_FAILURE:
        raise OutsideError(
            f"{driver.name.title()} couldn't start the container.",
            "Its reason is above; --dry-run shows the line.",
        )
    return Launch(command=line, status=status)


def _on_slice(request: Request, job: Job, chosen: Chosen) -> Launch:
    if request.dry_run:
        accelerator = request.accelerator or chosen.accelerator
        workers = replace(request.workers(), kind=request.slice_kind or gcloud.likely_kind(accelerator))
    else:
        workers, accelerator = gcloud.find(request.workers(), request.slice_kind, request.accelerator)
    chosen.admit(accelerator, request.require)
    storage.warn_unless_cache_is_shared(job, accelerator, len(workers.members))

    worker = host.worker()
    worker = replace(worker, folder=worker.path(request.folder or "~"))
    detached = replace(on_host(job, worker, request.google_credentials), detach=True)
    scripts = Scripts(Docker(request.sudo), job.name)
    start = scripts.start(detached, worker, machine.expected(accelerator))
    prepare = scripts.prepare(detached, worker)
    if request.dry_run:
        first = f"{scripts.forget()}; {prepare}"
        second = start if job.detach else f"{start} && {scripts.watch()}"
        lines = f"{workers.line(first)}\n{workers.line(second)}"
        return Launch(script=lines, command=workers.ssh(second), prepare=workers.ssh(first))

    remote = Remote(workers, scripts)
    remote.prepare(job.image, prepare)
    storage.announce(detached, worker)
    remote.start(start)
    if job.detach:
        return Launch(command=workers.ssh(start), follow=remote.follow_line, stop=remote.stop_line)
    status = remote.wait(process.STDERR if request.stdout_to_stderr else _STDOUT)
    return Launch(command=workers.ssh(start), status=status)


def _for_gke(request: Request, job: Job, chosen: Chosen) -> Launch:
    from tpuenv._internal.run import jobset

    accelerator = request.accelerator or chosen.accelerator
    manifest = jobset.manifest(job, accelerator, request)
    chosen.admit(accelerator, request.require)
    return Launch(script=jobset.as_yaml(manifest), manifest=manifest)
