"""The run stage: choose an engine for `here.py`, start a job on a slice, or describe it for GKE."""

from dataclasses import replace
from pathlib import Path

from tpuenv._internal.engines import choice
from tpuenv._internal.engines.driver import Docker, Driver
from tpuenv._internal.engines.sandbox import Sandbox
from tpuenv._internal.model import machine
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.run import gcloud, host, storage
from tpuenv._internal.run.chosen import Ready
from tpuenv._internal.run.job import Job, Launch
from tpuenv._internal.run.notices import Notices
from tpuenv._internal.run.remote import Remote
from tpuenv._internal.run.request import Request, on_host
from tpuenv._internal.run.scripts import Scripts
from tpuenv._internal.utils import process, ui
from tpuenv.errors import InputError

_STDOUT = 1


def choose_engine(request: Request, os_path: Path, store: Store, notices: Notices) -> Driver | Sandbox:
    """Gives the first engine that works here and can do what the request asks."""
    if request.engine and (what := request.unsupported(request.engine)):
        raise InputError(f"--engine {request.engine} can't do {what}.", "Drop one of the two.")
    if request.dry_run:
        driver = choice.driver(request.engine or "docker", request.sudo)
        driver.learn_whether_rootless()
        return driver
    able = [name for name in choice.NAMES if not request.unsupported(name)]
    names = [request.engine] if request.engine else able
    return choice.first_working(names, os_path, store, sudo=request.sudo, tell=notices.say)


def launch_elsewhere(request: Request, job: Job, ready: Ready) -> Launch:
    """Starts the job on a slice, or describes it for GKE."""
    if ready.chosen.no_tpu:
        ui.warn(f"{ready.chosen.name} has no libtpu, so it can't use the slice's chips")
    return _for_gke(request, job, ready) if request.jobset else _on_slice(request, job, ready)


def _on_slice(request: Request, job: Job, ready: Ready) -> Launch:
    if request.dry_run:
        accelerator = request.accelerator or ready.chosen.accelerator
        workers = replace(request.workers(), kind=request.slice_kind or gcloud.likely_kind(accelerator))
    else:
        workers, accelerator = gcloud.find(request.workers(), request.slice_kind, request.accelerator)
    ready.chosen.admit(accelerator, request.require, Notices(), ready.published)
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
    storage.announce(detached, worker, ui.say)
    remote.start(start)
    if job.detach:
        return Launch(command=workers.ssh(start), follow=remote.follow_line, stop=remote.stop_line)
    status = remote.wait(process.STDERR if request.stdout_to_stderr else _STDOUT)
    return Launch(command=workers.ssh(start), status=status)


def _for_gke(request: Request, job: Job, ready: Ready) -> Launch:
    from tpuenv._internal.run import jobset

    accelerator = request.accelerator or ready.chosen.accelerator
    manifest = jobset.manifest(job, accelerator, request)
    ready.chosen.admit(accelerator, request.require, Notices(), ready.published)
    return Launch(script=jobset.as_yaml(manifest), manifest=manifest)
