"""A job as a JobSet for GKE, which needs no privileges from version 1.28 on."""

import math
import re
from collections.abc import Iterable
from typing import Any

import yaml

from tpuenv._internal.model import accelerators
from tpuenv._internal.options.run import DEFAULT_RESTARTS, RunOptions
from tpuenv._internal.run import storage
from tpuenv._internal.run.job import Job
from tpuenv._internal.utils import ui
from tpuenv.errors import InputError

_SPOT = "cloud.google.com/gke-spot"
_LABELS = {
    "v3": "tpu-v3-slice",
    "v4": "tpu-v4-podslice",
    "v5litepod": "tpu-v5-lite-podslice",
    "v5p": "tpu-v5p-slice",
    "v6e": "tpu-v6e-slice",
    "tpu7x": "tpu7x",
}
_LABEL_VALUE = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
"""Kubernetes allows this as a label's value, and as its name."""
_RESERVATION = re.compile(
    r"(projects/(?P<project>[^/]+)/(zones/[^/]+/)?reservations/)?(?P<name>[^/]+)"
    r"(/reservationBlocks/(?P<blocks>[^/]+)(/reservationSubBlocks/(?P<subblocks>[^/]+))?)?"
)
_PORTS = {"runtime": 8471, "metrics": 8431}
_TEMPORARY = "/tpuenv/tmp"
# Programs need to write in these folders, even in a pod with no claim to keep them. Other writes fail.
_SCRATCH = {"shm": "/dev/shm", "temporary": _TEMPORARY, "downloads": "/root/.cache", "logs": "/tmp/tpu_logs"}


def _literal(text: str) -> str:
    """Escapes a text in which Kubernetes would otherwise expand $(NAME)."""
    return text.replace("$", "$$")


def _pod(job: Job, chips: int, secrets: Iterable[str]) -> dict[str, Any]:
    if passed := [name for name, value in job.env.items() if value is None]:
        raise InputError(f"A pod can't take {passed[0]} from this shell.", "Give its value, or use --secret.")
    volumes: list[dict[str, Any]] = []
    mounts: list[dict[str, Any]] = []
    for name, path in _SCRATCH.items():
        if not storage.is_mounted(path, job.mounts):
            volumes.append({"name": name, "emptyDir": {"medium": "Memory"} if name == "shm" else {}})
            mounts.append({"name": name, "mountPath": path})
    for number, mount in enumerate(job.mounts):
        if not (mount.target and re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", mount.source)):
            raise InputError(f"A pod can't mount {mount.source}.", "Write --mount VOLUME-CLAIM:/path.")
        volumes.append({"name": f"claim-{number}", "persistentVolumeClaim": {"claimName": mount.source}})
        mounts.append({"name": f"claim-{number}", "mountPath": mount.target, "readOnly": mount.read_only})
    # libtpu's lock file is in /tmp, which is read-only or else shared with other pods.
    env = {"PYTHONUNBUFFERED": "1", "TMPDIR": _TEMPORARY, "ALLOW_MULTIPLE_LIBTPU_LOAD": "1", **job.env}
    security = {"readOnlyRootFilesystem": True}
    if job.privileged:
        security["privileged"] = True
    container = {
        "name": "job",
        "image": job.image,
        "command": [_literal(argument) for argument in job.command],
        "env": [{"name": name, "value": _literal(value or "")} for name, value in env.items()],
        "envFrom": [{"secretRef": {"name": name}} for name in secrets],
        "ports": [{"name": name, "containerPort": port, "protocol": "TCP"} for name, port in _PORTS.items()],
        "resources": {side: {"google.com/tpu": str(chips)} for side in ("requests", "limits")},
        "volumeMounts": mounts,
        "securityContext": security,
    }
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": job.grace,
        # As process 1, a program with no handler would ignore SIGTERM.
        "shareProcessNamespace": True,
        "containers": [{key: value for key, value in container.items() if value}],
        "volumes": volumes,
    }


def _label_value(flag: str, text: str) -> str:
    if not re.fullmatch(_LABEL_VALUE, text):
        raise InputError(
            f"{flag} can't be {ui.brief(text)!r}.", "Use up to 63 letters, digits, dashes and dots."
        )
    return text


def _selector(accelerator: str, axes: str, hosts: int, options: RunOptions) -> dict[str, str]:
    """Gives the labels that a slice's nodes must have."""
    generation, _ = accelerators.split(accelerator)
    label = "tpu-v3-device" if generation == "v3" and hosts == 1 else _LABELS[generation]
    selector = {"cloud.google.com/gke-tpu-accelerator": label, "cloud.google.com/gke-tpu-topology": axes}
    selector |= _capacity(options)
    if options.placement_policy is not None:
        policy = _label_value("--placement-policy", options.placement_policy)
        selector["cloud.google.com/placement-policy-name"] = policy
    elif generation == "tpu7x" and hosts > 1:
        ui.warn(
            f"GKE makes a node pool for a {accelerator} only with --placement-policy. "
            f"xpk names it {accelerator}-{axes}-placement-policy"
        )
    for text in options.node_selectors:
        name, value = _node_selector(text)
        if selector.setdefault(name, value) != value:
            raise InputError(f"{name} is already {selector[name]}.", "Drop that --node-selector.")
    return selector


def _topology(accelerator: str, given: str | None) -> str:
    generation, _ = accelerators.split(accelerator)
    row = accelerators.table().get(accelerators.normalised(accelerator))
    axes = (given or (row.topology if row else "")).strip().lower()
    example = accelerators.family(generation)[3].topology
    if not re.fullmatch("x".join(r"[1-9][0-9]{0,2}" for _ in example.split("x")), axes):
        raise InputError(f"{accelerator} needs a topology like {example}.", "Give it with --topology.")
    count, chips = math.prod(map(int, axes.split("x"))), accelerators.chips(accelerator)
    if count != chips:
        raise InputError(
            f"{axes} is {count} chips, and {accelerator} has {chips}.",
            "Make --accelerator and --topology agree.",
        )
    try:
        # A label is compared as text, so 4x2 must become 2x4.
        offered = accelerators.shaped(f"{generation}:{axes}").topology
    except InputError:
        ui.warn(f"{axes} is not a known topology of {generation}, so no node may have it")
        return axes
    if offered != axes:
        ui.say(f"GKE's name for {axes} is {offered}.")
    return offered


def _chips_per_host(accelerator: str, asked: int | None, slices: int) -> int:
    sizes = accelerators.host_sizes(accelerator)
    if not sizes:
        raise InputError(f"No hosts add up to a {accelerator}.", "Name another with --accelerator.")
    if asked is not None:
        if asked not in sizes:
            raise InputError(
                f"A {accelerator} has no hosts of {asked} chips.",
                f"Its hosts have {' or '.join(map(str, sizes))}.",
            )
        return asked
    # Multislice is for slices of several hosts.
    if slices > 1:
        return min(sizes)
    if len(sizes) > 1:
        ui.say(
            f"This asks for one host of {max(sizes)} chips. For a node pool with hosts of {min(sizes)}, "
            f"as xpk makes them, add --chips-per-host {min(sizes)}."
        )
    return max(sizes)


def _capacity(options: RunOptions) -> dict[str, str]:
    if options.reservation is None:
        return {_SPOT: "true"} if options.spot else {}
    if options.spot:
        raise InputError("Spot VMs can't come from a reservation.", "Choose --spot or --reservation.")
    match = _RESERVATION.fullmatch(options.reservation)
    if not match:
        raise InputError(
            f"{ui.brief(options.reservation)!r} is not a reservation.",
            "Write [projects/PROJECT/reservations/]NAME[/reservationBlocks/BLOCK].",
        )
    return {
        f"cloud.google.com/reservation-{part}": _label_value("--reservation", value)
        for part, value in match.groupdict().items()
        if value
    }


def _node_selector(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not re.fullmatch(rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_LABEL_VALUE}", name) or not value:
        raise InputError(f"{ui.brief(text)!r} is not a node selector.", "Write it like LABEL=VALUE.")
    return name, _label_value(f"The value of {name}", value)


def _scheduling(selector: dict[str, str]) -> dict[str, Any]:
    # GKE taints TPU nodes, and the Spot nodes that it provisions by itself.
    taints = ["google.com/tpu"]
    if _SPOT in selector:
        taints.append(_SPOT)
    return {"nodeSelector": selector, "tolerations": [{"key": key, "operator": "Exists"} for key in taints]}


def _metadata(name: str, queue: str | None, pods: int) -> dict[str, Any]:
    metadata: dict[str, Any] = {"name": name}
    if queue is not None:
        metadata["labels"] = {"kueue.x-k8s.io/queue-name": _label_value("--queue", queue)}
    if pods > 1:
        # Each slice gets a node pool to itself.
        metadata["annotations"] = {
            "alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"
        }
    return metadata


def manifest(job: Job, accelerator: str, options: RunOptions) -> dict[str, Any]:
    slices = options.slices or 1
    restarts = DEFAULT_RESTARTS if options.restarts is None else options.restarts
    generation, _ = accelerators.split(accelerator)
    if generation not in _LABELS:
        raise InputError(f"No GKE node label is known for {accelerator}.", "Name another with --accelerator.")
    axes = _topology(accelerator, options.topology)
    chips_per_host = _chips_per_host(accelerator, options.chips_per_host, slices)
    hosts = accelerators.chips(accelerator) // chips_per_host
    if slices > 1 and hosts == 1:
        ui.warn(f"GKE documents multislice only for slices of several hosts, and a {accelerator} is one host")
    pod = _scheduling(_selector(accelerator, axes, hosts, options)) | _pod(
        job, chips_per_host, options.secrets
    )
    if options.service_account:
        pod["serviceAccountName"] = options.service_account
    # Traffic between slices crosses the data centre's network, where the pods' own network slows it.
    host_network = slices > 1 if options.host_network is None else options.host_network
    if host_network:
        pod |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
        if options.service_account:
            ui.warn("Workload Identity doesn't reach a pod on its host's network; see --no-host-network")
    # One failed worker fails its slice, and then all slices restart.
    workers = {"parallelism": hosts, "completions": hosts, "completionMode": "Indexed", "backoffLimit": 0}
    template = {"spec": workers | {"template": {"spec": pod}}}
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": _metadata(job.name, options.queue, hosts * slices),
        "spec": {
            "failurePolicy": {"maxRestarts": restarts},
            "replicatedJobs": [{"name": "slice", "replicas": slices, "template": template}],
        },
    }


class _Dumper(yaml.SafeDumper):
    """Quotes every text that isn't a plain word: Kubernetes reads more of them as numbers than PyYAML."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        plain = re.fullmatch(r"[A-Za-z/][\w./-]+", text, re.ASCII)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(jobset: dict[str, Any]) -> str:
    return yaml.dump(jobset, Dumper=_Dumper, sort_keys=False, width=1 << 20).rstrip()
