"""The options of `run`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from tpuenv._internal.options.declaring import Command, Keyword, Option, Options, Seconds, Texts
from tpuenv._internal.options.shared import Building, Engine, Env, PassingLevel, Trusting

SliceKind = Literal["tpu-vm", "instance", "group", "regional-group"]
DEFAULT_GRACE = 120
DEFAULT_RESTARTS = 3


@dataclass(frozen=True, kw_only=True)
class SliceOptions(Options):
    HEADING = "on a slice of TPU VMs"

    slice: Annotated[
        str | None, Option("run on every worker of this TPU VM, instance or instance group", metavar="TPU")
    ] = None
    slice_kind: Annotated[SliceKind | None, Option("default: the first that has the name")] = None
    zone: Annotated[str, Option("the slice's zone")] = ""
    cloud_project: Annotated[str, Option("its Google Cloud project", "--project", metavar="PROJECT")] = ""
    folder: Annotated[str | None, Option("each worker's folder to run in; default: ~", metavar="DIR")] = None
    ssh_flags: Annotated[Texts, Option("passed to gcloud", "--ssh-flag", metavar="FLAG")] = ()
    internal_ip: Annotated[bool, Option("passed to gcloud")] = False
    tunnel_through_iap: Annotated[bool, Option("for workers with no public address")] = False


@dataclass(frozen=True, kw_only=True)
class GkeOptions(Options):
    HEADING = "on GKE"

    jobset: Annotated[bool, Option("only write out a JobSet, for `kubectl apply -f -`")] = False
    topology: Annotated[str | None, Option("default: the accelerator's", metavar="AxB[xC]")] = None
    secrets: Annotated[Texts, Option("a Secret of variables for the pods", "--secret", metavar="NAME")] = ()
    service_account: Annotated[str | None, Option("the pods' service account", metavar="NAME")] = None
    slices: Annotated[int | None, Option("span several; default: 1", bounds=(1, 1000), metavar="N")] = None
    chips_per_host: Annotated[
        int | None, Option("4 or 8, for a v5e-8 or v6e-8", bounds=(1, 8), metavar="N")
    ] = None
    spot: Annotated[bool, Option("ask for Spot nodes")] = False
    reservation: Annotated[str | None, Option("ask for nodes of this reservation", metavar="NAME")] = None
    placement_policy: Annotated[
        str | None, Option("ask for nodes under this workload policy", metavar="NAME")
    ] = None
    node_selectors: Annotated[
        Texts, Option("ask for nodes with this label", "--node-selector", metavar="LABEL=VALUE")
    ] = ()
    queue: Annotated[str | None, Option("Kueue's local queue", metavar="NAME")] = None
    restarts: Annotated[
        int | None,
        Option(
            f"after a failure or a preemption; default: {DEFAULT_RESTARTS}",
            bounds=(0, 1_000_000),
            metavar="N",
        ),
    ] = None


@dataclass(frozen=True)
class RunOptions(SliceOptions, GkeOptions, Trusting, Building):
    target: Annotated[str, Option("a name from `tpuenv list`, or a published image")]
    command: Annotated[Command, Option("the program and its arguments; default: a shell")] = ()
    _: KW_ONLY
    locked: Annotated[bool, Option("fail on a stale lock, in place of bringing it up to date")] = False
    wheel: Annotated[bool, Option("run your own package's built wheel, and not its folder")] = False
    dry_run: Annotated[bool, Option("only give the command line, and run nothing")] = False
    engine: Engine = None
    mounts: Annotated[Texts, Option("mount a folder", "--mount", "-v", metavar="SOURCE[:TARGET][:ro]")] = ()
    env: Env = ()
    google_credentials: Annotated[
        str | None,
        Option(
            "mount this key; the flag alone mounts gcloud's default credentials",
            nargs="?",
            const="~/.config/gcloud/application_default_credentials.json",
            metavar="FILE",
        ),
    ] = None
    detach: Annotated[bool, Option("return once it has started, and leave it running", "--detach", "-d")] = (
        False
    )
    name: Annotated[str | None, Option("of the container or the JobSet")] = None
    grace: Annotated[int | None, Seconds(f"from SIGTERM to SIGKILL; default: {DEFAULT_GRACE}")] = None
    root: Annotated[bool, Option("run as root, and not as you")] = False
    sudo: Annotated[bool, Option("call Docker through sudo")] = False
    privileged: Annotated[bool, Option("grant every privilege, for chips that don't open with less")] = False
    compile_cache: Annotated[
        str | None,
        Option("for jax: gs://BUCKET/PATH, a folder that workers share, or on GKE a claim", metavar="PLACE"),
    ] = None
    host_network: Annotated[
        bool | None, Option("use the host's network; default: with a TPU, and on GKE for several slices")
    ] = None
    cpu: Annotated[bool, Option("leave this machine's TPU alone")] = False
    accelerator: Annotated[
        str | None, Option("where it can't be detected; default: the image's", metavar="TYPE")
    ] = None
    require: Annotated[PassingLevel | None, Option("refuse an image below this level")] = None
    stdout_to_stderr: Annotated[
        bool, Keyword("send the command's output to standard error, and give it no terminal")
    ] = False
