"""Starts a job on this machine."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tpuenv._internal.engines.base import OWN_FAILURE, Container, Network, machine_variables
from tpuenv._internal.engines.bubblewrap import Unpacked
from tpuenv._internal.model import accelerators, machine
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.network.settings import Settings
from tpuenv._internal.run import container, host, signals, storage
from tpuenv._internal.run.chosen import Chosen, Ready
from tpuenv._internal.run.job import Job, Launch
from tpuenv._internal.run.notices import Notices
from tpuenv._internal.run.request import Request, on_host
from tpuenv._internal.utils import process, ui
from tpuenv.errors import InputError, OutsideError

if TYPE_CHECKING:
    from tpuenv._internal.engines.driver import Driver


def _local_tpu(request: Request, chosen: Chosen, notices: Notices) -> tuple[Tpu | None, str]:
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
    notices.warn("this machine has no TPU, so the command runs on the CPU")
    return None, named


def _network(request: Request, tpu: Tpu | None) -> Network:
    if tpu is None and Settings().index_only:
        if request.host_network:
            raise InputError("TPUENV_INDEX_ONLY forbids --host-network.", "Drop one of the two.")
        return "none"
    return "host" if request.host_network else "default"


def launch(request: Request, job: Job, ready: Ready, folder: Path, notices: Notices) -> Launch:
    """Runs the job in the project's `folder`."""
    chosen, engine = ready.chosen, ready.engine
    assert engine
    tpu, accelerator = _local_tpu(request, chosen, notices)
    chosen.admit(accelerator, request.require, notices, ready.published)
    caller = host.here(tpu.nodes if tpu else (), folder)
    env: dict[str, str | None] = {}
    if tpu:
        env.update(machine_variables())
        storage.warn_unless_cache_is_shared(job, accelerator)
    if "HF_TOKEN" in os.environ:
        env["HF_TOKEN"] = None
    job = on_host(
        replace(job, env={**env, **job.env}, folder=chosen.folder), caller, request.google_credentials
    )

    terminal = not (job.detach or request.stdout_to_stderr) and sys.stdin.isatty() and sys.stdout.isatty()
    # With no terminal, the image's own command reads Python from standard input.
    if terminal and not job.command:
        job = replace(job, command=["bash"])
    network = _network(request, tpu)
    if isinstance(engine, Unpacked) and os.geteuid() == 0 and not caller.may_be_root:
        # Under sudo the sandbox stays root, and must leave no file of root's in the user's home.
        job = replace(job, root=True)
    storage.prepare(job, caller)
    if not request.dry_run:
        storage.announce(job, caller, notices.say, has_volumes=not isinstance(engine, Unpacked))
    stdout = process.STDERR if request.stdout_to_stderr else None
    wanted = container.describe(job, caller, tpu, network)
    if isinstance(engine, Unpacked):
        return _in_sandbox(engine, wanted, terminal, stdout)

    flags = [] if job.detach else ["--interactive"]
    if terminal:
        flags.append("--tty")
    pulling = [] if ready.published else ["--pull=never"]
    first = container.fill_usr_command(engine, job, *pulling)
    line = container.command(engine, job, caller, wanted, *flags, *pulling)
    if request.dry_run:
        script = " && ".join(host.shell(command) for command in (first, line) if command)
        return Launch(script=script, command=line, prepare=first)
    if ready.published:
        engine.pull(ready.published.reference)
    if first:
        process.run(first)
    return _in_container(engine, job, line, terminal, stdout)


def _in_sandbox(unpacked: Unpacked, wanted: Container, terminal: bool, stdout: int | None) -> Launch:
    def send(pid: int, name: str) -> bool:
        # A terminal has sent its Ctrl-C or Ctrl-\ to the job already.
        return not (terminal and name in ("INT", "QUIT")) and signals.to_sandbox(pid, name)

    names = [*wanted.inherited, "TERM"] if terminal else wanted.inherited
    env = {name: os.environ[name] for name in names if name in os.environ}
    wanted = replace(wanted, command=wanted.command or ["python"])
    line = unpacked.job_command(wanted, terminal=terminal)
    return Launch(status=signals.wait_for_job(line, send, terminal=terminal, stdout=stdout, env=env))


def _in_container(driver: "Driver", job: Job, line: list[str], terminal: bool, stdout: int | None) -> Launch:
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
