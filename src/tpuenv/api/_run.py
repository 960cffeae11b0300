"""`run`."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from tpuenv._internal.conda.interpreter import require_linux
from tpuenv._internal.engines.driver import Driver
from tpuenv._internal.engines.sandbox import Sandbox
from tpuenv._internal.lock import freshness
from tpuenv._internal.model import accelerators
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.publish import signing, verify
from tpuenv._internal.run import choice, stage
from tpuenv._internal.run.request import Request
from tpuenv.api._call import Call, Result, takes
from tpuenv.errors import CommandError


@dataclass(frozen=True, kw_only=True)
class RunResult(Result, stage.Launch):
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
    store = call.store(request.offline, request.find_links)
    with ExitStack() as using_cache:

        def local_engine() -> Driver | Sandbox | None:
            if not request.is_here:
                return None
            using_cache.enter_context(store.cache.in_use())
            return stage.choose_engine(request, call.project.os_path, store)

        if "/" in request.target:
            signer = signing.to_trust(call.key(request.key), request.identity, request.issuer)
            chosen = choice.published(verify.published(request.target, signer))
            runner = local_engine()
        else:
            lock, no_tpu = _current_lock(call, request, store)
            if not request.dry_run:
                require_linux("Building an image")
            runner = local_engine()
            if request.dry_run and not request.require:
                chosen = choice.unbuilt(lock, no_tpu)
            else:
                driver = runner if isinstance(runner, Driver) and not request.dry_run else None
                chosen = choice.built(lock, no_tpu, store, driver, request.require)
        if not isinstance(runner, Sandbox):
            # Only the sandbox runs a job from the cache, and a long job elsewhere must not hold up pruning.
            using_cache.close()
        launch = stage.launch(request, job, chosen, call.folder, runner)
    return RunResult(
        image=chosen.image,
        digest=chosen.digest,
        name=job.name,
        **vars(launch),
        error=CommandError(launch.status) if launch.status else None,
        fallback=chosen.fallback,
    )


def _current_lock(call: Call, request: Request, store: Store) -> tuple[Manifest, bool]:
    """Reads the target's lock, and renews it first if it is stale and the user allows that."""
    try:
        return call.lock(request.target, request.no_tpu, store)
    except freshness.StaleLock:
        if request.locked or request.dry_run:
            raise
    # The resolvers take long to import, and a current lock doesn't need them.
    from tpuenv._internal.lock.stage import renew

    with store.cache.in_use():
        renew(call.project, call.project.target_of_image(request.target), store)
    return call.lock(request.target, request.no_tpu, store)
