"""A job in the built-in sandbox, for a machine with no container engine."""

import os
import signal
from contextlib import suppress

import psutil

from tpuenv._internal.engines.base import Container
from tpuenv._internal.engines.mounts import WORK
from tpuenv._internal.engines.sandbox import Sandbox
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.oci.image import Image
from tpuenv._internal.run import docker_line, storage
from tpuenv._internal.run.host import Host
from tpuenv._internal.run.job import Job
from tpuenv._internal.run.signals import as_a_shell_reports, passing_signals
from tpuenv._internal.utils import process


def run(
    sandbox: Sandbox,
    image: Image,
    job: Job,
    host: Host,
    tpu: Tpu | None,
    *,
    online: bool,
    terminal: bool,
    stdout: int | None,
) -> int:
    """Runs the job to its end, and gives its exit status."""
    variables = docker_line.variables(job, host, tpu)
    if terminal:
        variables.setdefault("TERM", None)
    stated = {name: value for name, value in variables.items() if value is not None}
    # These may be secrets, so they stand on no command line.
    passed = {name: os.environ[name] for name in variables.keys() - stated.keys() if name in os.environ}
    container = Container(job.command or ["python"], stated, tpu, storage.mounts(job, host), WORK)
    with (
        image.cache.in_use(),
        sandbox.line(image, container, online=online, terminal=terminal) as line,
        process.started(line, env=passed, stdout=stdout, start_new_session=not terminal) as child,
    ):

        def send(name: str) -> bool:
            # A terminal has sent its Ctrl-C to the job already.
            if terminal and name == "INT":
                return False
            return _signal(child.pid, signal.Signals[f"SIG{name}"])

        with passing_signals(send):
            return as_a_shell_reports(child.wait())


def _signal(bubblewrap: int, number: signal.Signals) -> bool:
    """Signals every process of the job. They stand below bubblewrap's one child, which is their init."""
    job: list[psutil.Process] = []
    with suppress(psutil.Error):
        job = [one for init in psutil.Process(bubblewrap).children() for one in init.children(recursive=True)]
    for one in job:
        with suppress(psutil.Error):
            one.send_signal(number)
    if not job:
        with suppress(ProcessLookupError):
            os.kill(bubblewrap, signal.SIGTERM)
    return bool(job)
