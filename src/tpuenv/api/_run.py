"""`run`."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TextIO

from tpuenv._internal.conda.interpreter import require_linux
from tpuenv._internal.engines.client import Client
from tpuenv._internal.engines.sandbox import Sandbox
from tpuenv._internal.lock import freshness
from tpuenv._internal.model import accelerators
from tpuenv._internal.model.certificate import Level
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.publish import signing, verify
from tpuenv._internal.run import choice, engines, stage
from tpuenv._internal.run.gcloud import KINDS, Kind
from tpuenv._internal.run.request import Request
from tpuenv.api._call import (
    AnyPath,
    Paths,
    Result,
    Texts,
    calling,
    check_choice,
    check_level,
    check_seconds,
    texts,
    words,
)
from tpuenv.errors import CommandError


@dataclass(frozen=True, kw_only=True)
class RunResult(Result):
    """The result of `run`. It isn't `ok` if the command ended with a status other than 0."""

    image: str
    """The name that Docker is given."""
    digest: str | None
    """It is None after a dry run of a target, which builds nothing."""
    name: str
    """The name of the container or the JobSet."""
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


def run(
    target: str,
    command: Iterable[str] = (),
    *,
    dry_run: bool = False,
    locked: bool = False,
    engine: Literal["docker", "podman", "sandbox"] | None = None,
    mounts: Texts = (),
    env: Texts = (),
    google_credentials: str | None = None,
    detach: bool = False,
    name: str | None = None,
    grace: int | None = None,
    root: bool = False,
    sudo: bool = False,
    privileged: bool = False,
    compile_cache: str | None = None,
    cpu: bool = False,
    accelerator: str | None = None,
    require: Level | None = None,
    key: AnyPath | None = None,
    identity: str | None = None,
    issuer: str | None = None,
    stdout_to_stderr: bool = False,
    slice: str | None = None,
    zone: str = "",
    cloud_project: str = "",
    folder: str | None = None,
    ssh_flags: Texts = (),
    internal_ip: bool = False,
    tunnel_through_iap: bool = False,
    slice_kind: Kind | None = None,
    jobset: bool = False,
    topology: str | None = None,
    secrets: Texts = (),
    service_account: str | None = None,
    slices: int | None = None,
    chips_per_host: int | None = None,
    spot: bool = False,
    reservation: str | None = None,
    placement_policy: str | None = None,
    node_selectors: Texts = (),
    queue: str | None = None,
    host_network: bool | None = None,
    restarts: int | None = None,
    no_tpu: bool = False,
    offline: bool = False,
    find_links: Paths = (),
    project: AnyPath | None = None,
    cache: AnyPath | None = None,
    log: TextIO | None = None,
) -> RunResult:
    """Runs a command in an image: here in the project's folder, on a slice, or on GKE.

    The command's own input and output are this process's, whatever `log` is.

    Args:
        target: A target's name, which is built if needed, or a published image.
        command: The command's words.
        dry_run: Only give the command line.
        locked: Fail on a stale lock, as a dry run does. Otherwise it is brought up to date first.
        engine: What starts it here. The default is the first of the three that works.
        mounts: Each is `SOURCE[:TARGET][:ro]`.
        env: Each is `NAME=VALUE`, or `NAME` to pass this process's value on.
        google_credentials: Mount this key for Google's libraries.
        detach: Return once it has started, and leave it running.
        name: The name of the container or the JobSet.
        grace: Seconds from SIGTERM to SIGKILL. The default is 120.
        root: Run as root, and not as the user.
        sudo: Call Docker through sudo.
        privileged: Give the container every privilege, whatever its chips are known to need.
        compile_cache: Where jax keeps compiled programs: a `gs://` address, a folder, or on GKE a claim.
        cpu: Leave this machine's TPU alone.
        accelerator: The type of TPU, where it can't be detected. The default is the image's.
        require: Refuse an image with no certificate of this level.
        key: Require a signature by this cosign public key.
        identity: Require a signature by this Sigstore identity.
        issuer: The identity's issuer. The default is GitHub Actions.
        stdout_to_stderr: Send the command's output to standard error, and give it no terminal.
        slice: Run on every worker of this TPU VM, instance or managed instance group, through gcloud.
        zone: The slice's zone.
        cloud_project: The slice's Google Cloud project.
        folder: The folder on each worker to run in. The default is the home folder.
        ssh_flags: Passed on to gcloud.
        internal_ip: Passed on to gcloud.
        tunnel_through_iap: Reach the workers through Identity-Aware Proxy.
        slice_kind: "tpu-vm", "instance", "group" or "regional-group". By default they are tried in turn.
        jobset: Only give a JobSet for GKE.
        topology: The JobSet's, like "4x4". The default is the accelerator's.
        secrets: Kubernetes Secrets whose variables the pods get.
        service_account: The pods' Kubernetes service account.
        slices: The number of slices that the JobSet spans. The default is 1.
        chips_per_host: 4 or 8, for a type that comes both ways.
        spot: Ask for Spot nodes.
        reservation: Ask for nodes of this reservation.
        placement_policy: Ask for nodes under this workload policy.
        node_selectors: Each is `LABEL=VALUE`, which the nodes must have too.
        queue: The local queue in which Kueue holds the JobSet.
        host_network: Use the host's network. By default a job with a TPU here does, and several slices do.
        restarts: How often the JobSet starts again after a failure. The default is 3.
        no_tpu: Use the variant without libtpu.
        offline: Build from the cache alone.
        find_links: Folders in which to look for files first.
    """
    with calling(project, cache, log) as call, ExitStack() as using_cache:
        check_level(require)
        check_seconds("grace", grace)
        check_choice("engine", engine, ("docker", "podman", "sandbox"))
        check_choice("slice_kind", slice_kind, KINDS)
        request = Request(
            target=target,
            command=words(command),
            dry_run=dry_run,
            engine=engine,
            mounts=texts(mounts),
            env=texts(env),
            google_credentials=google_credentials,
            detach=detach,
            name=name,
            grace=grace,
            root=root,
            sudo=sudo,
            privileged=privileged,
            compile_cache=compile_cache,
            cpu=cpu,
            accelerator=accelerators.normalised(accelerator) if accelerator else None,
            require=require,
            needs_signature=bool(key or identity),
            stdout_to_stderr=stdout_to_stderr,
            slice=slice,
            zone=zone,
            cloud_project=cloud_project,
            folder=folder,
            ssh_flags=texts(ssh_flags),
            internal_ip=internal_ip,
            tunnel_through_iap=tunnel_through_iap,
            slice_kind=slice_kind,
            jobset=jobset,
            topology=topology,
            secrets=texts(secrets),
            service_account=service_account,
            slices=slices,
            chips_per_host=chips_per_host,
            spot=spot,
            reservation=reservation,
            placement_policy=placement_policy,
            node_selectors=texts(node_selectors),
            queue=queue,
            host_network=host_network,
            restarts=restarts,
        )
        request.check()
        job = request.job()
        store = call.store(offline, find_links)

        def local_engine() -> Client | Sandbox | None:
            if not request.is_here:
                return None
            using_cache.enter_context(store.cache.in_use())
            return engines.choose(request, call.project.os_path, store)

        if "/" in target:
            signer = signing.to_trust(call.key(key), identity, issuer)
            chosen = choice.published(verify.published(target, signer))
            runner = local_engine()
        else:
            if not (locked or dry_run):
                _renew_lock(call.project, target, store)
            lock, no_tpu = call.lock(target, no_tpu, store)
            if not dry_run:
                require_linux("Building an image")
            runner = local_engine()
            if dry_run and not require:
                chosen = choice.unbuilt(lock, no_tpu)
            else:
                client = runner if isinstance(runner, Client) and not dry_run else None
                chosen = choice.built(lock, no_tpu, store, client, require)
        if not isinstance(runner, Sandbox):
            # Only the sandbox runs a job from the cache, and a long job elsewhere must not hold up pruning.
            using_cache.close()
        launch = stage.launch(request, job, chosen, call.folder, runner)
        return RunResult(
            image=chosen.image,
            digest=chosen.digest,
            name=job.name,
            **asdict(launch),
            error=CommandError(launch.status) if launch.status else None,
            warnings=call.warnings,
            fallback=chosen.fallback,
        )


def _renew_lock(project: Project, name: str, store: Store) -> None:
    target = project.target_of_image(name)
    if freshness.lacks_content(project, target):
        # The resolvers take long to import, and a current lock doesn't need them.
        from tpuenv._internal.lock import update

        with store.cache.in_use():
            update.renew(project, target, store)
