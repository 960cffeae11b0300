"""`run`. It imports little, since a job that was started before must start again at once."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.model import accelerators
from tpuenv._internal.run import here
from tpuenv._internal.run.job import Launch
from tpuenv._internal.run.notices import Notices
from tpuenv._internal.run.request import Request
from tpuenv._internal.run.shortcut import Shortcut
from tpuenv.api._call import Call, Result, takes
from tpuenv.errors import CommandError


@dataclass(frozen=True, kw_only=True)
class RunResult(Result, Launch):
    """The result of `run`. It isn't `ok` if the command ended with a status other than 0."""

    image: str
    """The name that Docker is given."""
    digest: str | None
    """It is None after a dry run of a target, which builds nothing."""
    name: str
    """The name of the container or the JobSet."""


@takes(Request)
def run(request: Request, call: Call) -> RunResult:
    """Runs a command in an image: here in the project's folder, on a slice, or on GKE.

    The command's own input and output are this process's, whatever `log` is.
    """
    if request.accelerator:
        request = replace(request, accelerator=accelerators.normalised(request.accelerator))
    request.check()
    job = request.job()
    is_daily = "/" not in request.target and not request.dry_run
    notices = Notices(f"{os.path.realpath(call.folder)} {request.target}" if is_daily else "", call.warnings)
    with ExitStack() as using_cache:
        ready = shortcut = None
        if Shortcut.suits(request):
            cache = Cache(call.cache)
            shortcut = Shortcut(request, call.folder, cache)
            using_cache.enter_context(cache.in_use())
            ready = shortcut.recall(notices)
        if ready is None:
            from tpuenv.api._run_preparing import prepare

            # The store takes a lock of its own, and must not take this one for another command's.
            using_cache.close()
            ready = prepare(request, call, notices, shortcut, using_cache)
        chosen = ready.chosen
        job = replace(job, image=chosen.image, environment=chosen.environment)
        if ready.engine:
            launch = here.launch(request, job, ready, call.folder, notices)
        else:
            from tpuenv._internal.run import stage

            launch = stage.launch_elsewhere(request, job, ready)
    return RunResult(
        image=chosen.image,
        digest=chosen.digest,
        name=job.name,
        **vars(launch),
        error=CommandError(launch.status) if launch.status else None,
        fallback=chosen.fallback,
    )
