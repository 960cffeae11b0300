"""A job as a JobSet for GKE, which needs no privileges from version 1.28 on."""

import re
from collections.abc import Sequence
from typing import Any

import yaml

from tpuenv._internal.run import nodes, storage
from tpuenv._internal.run.job import Job
from tpuenv._internal.run.nodes import Placement
from tpuenv._internal.utils import ui
from tpuenv.errors import InputError

_PORTS = {"runtime": 8471, "metrics": 8431}
RESTARTS = 3
_TEMPORARY = "/tpuenv/tmp"
# Programs can't do without these, which a pod with no claim has no way to keep. Other writes fail.
_SCRATCH = {"shm": "/dev/shm", "temporary": _TEMPORARY, "downloads": "/root/.cache", "logs": "/tmp/tpu_logs"}


def _literal(text: str) -> str:
    """Escapes a text in which Kubernetes would otherwise expand $(NAME)."""
    return text.replace("$", "$$")


def _pod(job: Job, chips: int, secrets: Sequence[str]) -> dict[str, Any]:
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
        "command": [_literal(word) for word in job.command],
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


def _scheduling(selector: dict[str, str]) -> dict[str, Any]:
    # GKE taints TPU nodes, and the Spot nodes that it provisions by itself.
    taints = ["google.com/tpu"]
    if nodes.SPOT in selector:
        taints.append(nodes.SPOT)
    return {"nodeSelector": selector, "tolerations": [{"key": key, "operator": "Exists"} for key in taints]}


def _metadata(name: str, queue: str | None, pods: int) -> dict[str, Any]:
    metadata: dict[str, Any] = {"name": name}
    if queue is not None:
        metadata["labels"] = {"kueue.x-k8s.io/queue-name": nodes.label_value("--queue", queue)}
    if pods > 1:
        # Each slice gets a node pool to itself.
        metadata["annotations"] = {
            "alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"
        }
    return metadata


def manifest(
    job: Job,
    accelerator: str,
    topology: str | None = None,
    secrets: Sequence[str] = (),
    service_account: str | None = None,
    placement: Placement | None = None,
    restarts: int = RESTARTS,
) -> dict[str, Any]:
    placement = placement or Placement()
    wanted = nodes.wanted(accelerator, topology, placement)
    pod = _scheduling(wanted.selector) | _pod(job, wanted.chips_per_host, secrets)
    if service_account:
        pod["serviceAccountName"] = service_account
    # Traffic between slices crosses the data centre's network, where the pods' own network slows it.
    host_network = placement.slices > 1 if placement.host_network is None else placement.host_network
    if host_network:
        pod |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
        if service_account:
            ui.warn("Workload Identity doesn't reach a pod on its host's network; see --no-host-network")
    # One failed worker fails its slice, and then all slices restart.
    hosts = wanted.hosts
    workers = {"parallelism": hosts, "completions": hosts, "completionMode": "Indexed", "backoffLimit": 0}
    template = {"spec": workers | {"template": {"spec": pod}}}
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": _metadata(job.name, placement.queue, hosts * placement.slices),
        "spec": {
            "failurePolicy": {"maxRestarts": restarts},
            "replicatedJobs": [{"name": "slice", "replicas": placement.slices, "template": template}],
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
