"""The options of `tpuenv run`."""

from argparse import BooleanOptionalAction
from typing import Any

from tpuenv.cli import common
from tpuenv.cli.common import Arguments, Parser


def add(parser: Parser) -> None:
    common.add_image_options(parser, "a name from `tpuenv list`, or a published image")
    common.takes_command(parser)
    add = parser.add_argument
    add("--locked", action="store_true", help="fail on a stale lock, in place of bringing it up to date")
    add("--dry-run", action="store_true", help="print the command line, and run nothing")
    add("--engine", choices=("docker", "podman", "sandbox"), help="default: the first that works")
    add("--mount", "-v", action="append", default=[], metavar="SOURCE[:TARGET][:ro]", help="repeatable")
    add("--env", "-e", action="append", default=[], metavar="NAME[=VALUE]", help="repeatable")
    add(
        "--google-credentials",
        nargs="?",
        const="~/.config/gcloud/application_default_credentials.json",
        metavar="FILE",
        help="mount this key, or gcloud's default credentials",
    )
    add("--detach", "-d", action="store_true", help="leave it running when the connection ends")
    add("--name", help="of the container or the JobSet")
    add("--grace", type=common.positive, metavar="SECONDS", help="from SIGTERM to SIGKILL; default: 120")
    add("--root", action="store_true", help="run as root, and not as you")
    add("--sudo", action="store_true", help="call Docker through sudo")
    add("--privileged", action="store_true", help="for chips that can't be opened with less")
    add("--compile-cache", metavar="PLACE", help="for jax: gs://BUCKET/PATH, or a folder that workers share")
    add(
        "--host-network", action=BooleanOptionalAction, help="default: with a TPU; on GKE, for several slices"
    )
    add("--cpu", action="store_true", help="leave this machine's TPU alone")
    add("--accelerator", metavar="TYPE", help="where it can't be detected; default: the image's")
    add("--require", choices=common.LEVELS, help="refuse an image below this level")
    common.add_trust_options(parser)
    add = parser.add_argument_group("on a slice of TPU VMs").add_argument
    add("--slice", metavar="TPU", help="a TPU VM, instance or instance group; run on every worker")
    add(
        "--slice-kind",
        choices=("tpu-vm", "instance", "group", "regional-group"),
        help="default: the first that has the name",
    )
    add("--zone", default="")
    add("--project", default="")
    add("--folder", metavar="DIR", help="each worker's folder to run in; default: the home folder")
    add("--ssh-flag", action="append", default=[], metavar="FLAG", help="passed to gcloud; repeatable")
    add("--internal-ip", action="store_true", help="passed to gcloud")
    add("--tunnel-through-iap", action="store_true", help="for workers with no public address")
    add = parser.add_argument_group("on GKE").add_argument
    add("--jobset", action="store_true", help="print a JobSet, for `kubectl apply -f -`")
    add("--topology", metavar="AxB[xC]", help="default: the accelerator's")
    add("--secret", action="append", default=[], metavar="NAME", help="a Secret of variables; repeatable")
    add("--service-account", metavar="NAME", help="the pods' Kubernetes service account")
    add("--slices", type=common.positive, metavar="N", help="span several slices; default: 1")
    add("--chips-per-host", type=common.positive, metavar="N", help="4 or 8, for a v5e-8 or v6e-8")
    add("--spot", action="store_true", help="ask for Spot nodes")
    add("--reservation", metavar="NAME", help="ask for nodes of this reservation")
    add("--placement-policy", metavar="NAME", help="ask for nodes under this workload policy")
    add("--node-selector", action="append", default=[], metavar="LABEL=VALUE", help="repeatable")
    add("--queue", metavar="NAME", help="Kueue's local queue")
    add("--restarts", type=int, metavar="N", help="after a failure or a preemption; default: 3")


def of_job(arguments: Arguments) -> dict[str, Any]:
    """Gives the options that describe the job, as `api.run` takes them."""
    return {
        "target": arguments.target,
        "command": arguments.command,
        "dry_run": arguments.dry_run,
        "locked": arguments.locked,
        "engine": arguments.engine,
        "mounts": arguments.mount,
        "env": arguments.env,
        "google_credentials": arguments.google_credentials,
        "detach": arguments.detach,
        "name": arguments.name,
        "grace": arguments.grace,
        "root": arguments.root,
        "sudo": arguments.sudo,
        "privileged": arguments.privileged,
        "compile_cache": arguments.compile_cache,
        "cpu": arguments.cpu,
        "accelerator": arguments.accelerator,
        "require": arguments.require,
        "slice": arguments.slice,
        "zone": arguments.zone,
        "cloud_project": arguments.project,
        "folder": arguments.folder,
        "ssh_flags": arguments.ssh_flag,
        "internal_ip": arguments.internal_ip,
        "tunnel_through_iap": arguments.tunnel_through_iap,
        "slice_kind": arguments.slice_kind,
        "jobset": arguments.jobset,
        "topology": arguments.topology,
        "secrets": arguments.secret,
        "service_account": arguments.service_account,
        "slices": arguments.slices,
        "chips_per_host": arguments.chips_per_host,
        "spot": arguments.spot,
        "reservation": arguments.reservation,
        "placement_policy": arguments.placement_policy,
        "node_selectors": arguments.node_selector,
        "queue": arguments.queue,
        "host_network": arguments.host_network,
        "restarts": arguments.restarts,
    }
