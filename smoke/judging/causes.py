"""Explains why a probe did not get the TPU, or which framework and libtpu failed to load or compile.

Good runs log the same lines, so ask only on failure.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..model.report import Evidence, NotPassed
from ..model.spec import Peers, Spec

_IN_USE = re.compile(r"(?:TPU is|libtpu\.so) already in used? by (?:process with pid (\d+)|another process)")
_NODE_BUSY = re.compile(r"open\((/dev/(?:accel|vfio/)\d+)\): Device or resource busy")
_NODE_REFUSED = re.compile(r"open\((/dev/(?:accel|vfio/)\d+)\): Operation not permitted")
_TIMED_OUT = re.compile(r"DEADLINE_EXCEEDED|Deadline Exceeded|Barrier timed out")
_NOT_DETECTED = re.compile(r"coordinator_address should be defined|jax/_src/clusters/")
_ALL_AT_ONCE = (
    "Start the command on all hosts at once, as `gcloud compute tpus tpu-vm ssh --worker=all` does."
)
_TOO_FEW_ADDRESSES = re.compile(r"Expected \d+ worker addresses, got \d+")
_BARE_HOST_NAMES = re.compile(r"worker\.split\(':'\)\[2\].*IndexError", re.DOTALL)
NO_NODES = (
    "No TPU device node is visible: a container needs --privileged or --device, "
    "and a VM the runtime version for its chip."
)
_MISMATCH = re.compile(
    r"plugin PJRT API version \(?(?P<plugin>\d+\.\d+)\)?.*?framework PJRT API version \(?(?P<own>\d+\.\d+)"
)
_UNKNOWN_TOPOLOGY = re.compile(r"INVALID_ARGUMENT|NOT_FOUND|UNIMPLEMENTED|Unsupported|Invalid|does not match")


class Doubt(NamedTuple):
    """Why libtpu may find another slice than the expected one, and what the user can do about that."""

    reason: str
    hint: str = f"Name the slice's real type in TPU_ACCELERATOR_TYPE or --accelerator. {_ALL_AT_ONCE}"


def busy(text: str, own_pid: int, holders: Sequence[int]) -> str | None:
    """Gives a message if another process holds the TPU."""
    # A process that loads two copies of libtpu is told that it holds the TPU itself: the image's fault.
    named = [pid for pid in _IN_USE.findall(text) if pid != str(own_pid)]
    # The accel driver refuses a second process with the same error as a container's device policy.
    if not (named or _NODE_BUSY.search(text) or (holders and _NODE_REFUSED.search(text))):
        return None
    pids = sorted({*holders, *(int(pid) for pid in named if pid)})
    holder = f"process {', '.join(map(str, pids))}" if pids else "another process"
    return f"The TPU is busy: {holder} holds it."


def no_verdict(message: str, hint: str, missing: Sequence[int] = (), **evidence: object) -> NotPassed:
    """Ends a check that the slice kept from a result. `missing` in the evidence marks it, even if empty."""
    return NotPassed(message, "failed", missing=list(missing), hint=hint, **evidence)


def _named(workers: Sequence[int]) -> str:
    return f"worker{'s' if len(workers) > 1 else ''} {', '.join(map(str, workers))}"


def absent_workers(peers: Peers, seconds: float, missing: Sequence[int] = ()) -> NotPassed:
    who = f": nothing came from {_named(missing)}" if missing else ""
    place = f" at {peers.coordinator}" if peers.coordinator else ""
    message = f"Not all {peers.workers} workers joined{place} within {seconds:g} s{who}."
    return no_verdict(message, f"{_ALL_AT_ONCE} If one is only slower, raise --deadline.", missing)


def dropped_out(check: str, missing: Sequence[int]) -> NotPassed:
    hint = "See what the command printed there. Then start it again on all hosts, with the same image."
    return no_verdict(f"{check} had to do without {_named(missing)}.", hint, missing)


def not_joined(failure: NotPassed, peers: Peers, seconds: float) -> NotPassed:
    """Reports jax's timeout as missing workers, and leaves a failure of jax itself as it is."""
    output = failure.evidence.get("output", "")
    said = f"{failure}\n{failure.evidence.get('traceback', '')}\n{output}"
    if failure.status == "hung" or _TIMED_OUT.search(f"{failure}\n{output}"):
        found = absent_workers(peers, seconds)
    elif not peers.coordinator and _NOT_DETECTED.search(said):
        hint = "List them in TPU_WORKER_HOSTNAMES, and give this one's number in TPU_WORKER_ID."
        found = no_verdict(f"jax can't find the addresses of the {peers.workers} workers.", hint)
    else:
        return failure
    found.evidence["output"] = output
    return found


def never_started(failure: NotPassed, peers: Peers | None, doubt: Doubt | None, seconds: float) -> NotPassed:
    """Explains a hang at start-up. libtpu waits silently for every host, even of an undeclared slice."""
    if peers and not peers.coordinator:
        found = absent_workers(peers, seconds)
    elif doubt:
        found = other_slice(f"{failure} libtpu may be waiting for other hosts.", doubt)
    else:
        return failure
    found.evidence.update(failure.evidence)
    return found


def other_slice(message: str, doubt: Doubt) -> NotPassed:
    """Ends a check that may have expected the wrong slice."""
    return no_verdict(f"{message} {doubt.reason}", doubt.hint, doubt=doubt.reason)


def misconfigured(text: str, env: Mapping[str, str]) -> str | None:
    """Gives a message if the machine's set-up, and not the image, explains the failure."""
    if (addresses := env.get("TPU_PROCESS_ADDRESSES")) and _TOO_FEW_ADDRESSES.search(text):
        return (
            f"TPU_PROCESS_ADDRESSES={addresses[:100]} has no address for each of xmp.spawn's workers; "
            "unset it, with CLOUD_TPU_TASK_ID and TPU_PROCESS_PORT."
        )
    if _BARE_HOST_NAMES.search(text):
        return (
            "This VM's worker-network-endpoints are bare host names, which the framework can't read. Set "
            "TPU_SKIP_MDS_QUERY=1, and describe the slice in the other TPU_* variables."
        )
    if refused := _NODE_REFUSED.search(text):
        return (
            f"Opening {refused[1]} is not permitted: either the container lacks --privileged, "
            "or a process that it cannot see holds the TPU."
        )
    return None


def client(spec: Spec, framework: str) -> str:
    """Names the distribution that talks to libtpu, with its version."""
    name = "jaxlib" if framework == "jax" else framework
    return f"{name} {spec.packages.get(name.replace('_', '-'), '')}".strip()


def release(spec: Spec, framework: str) -> str:
    return spec.releases.get(framework, "libtpu")


def wrong_file(path: str | None, spec: Spec, framework: str) -> str | None:
    """Gives a message if the framework would not load the libtpu that the spec names."""
    own = spec.runtimes[framework] or ""
    if path and os.path.realpath(path) == os.path.realpath(own):
        return None
    found = f"would load {path}" if path else "finds no libtpu"
    hint = " Unset TPU_LIBRARY_PATH." if path and path == os.environ.get("TPU_LIBRARY_PATH") else ""
    return f"{client(spec, framework)} {found}; its own is {release(spec, framework)} at {own}.{hint}"


def explain(failure: NotPassed, notes: Evidence, spec: Spec, framework: str) -> NotPassed:
    """Adds the libtpu that was loaded to a failure's message and evidence."""
    if "libtpu" not in notes:
        return failure
    message = wrong_file(notes["libtpu"]["path"], spec, framework)
    evidence = {**failure.evidence, "libtpu": notes["libtpu"]}
    return NotPassed(message or _cause(failure, notes, spec, framework), failure.status, **evidence)


def _cause(failure: NotPassed, notes: Evidence, spec: Spec, framework: str) -> str:
    user, libtpu, error = client(spec, framework), release(spec, framework), notes.get("error", "")
    # Older releases of torch_xla abort instead of raising.
    if versions := _MISMATCH.search(error or failure.evidence.get("output", "")):
        return (
            f"{user} refuses {libtpu} at load: PJRT API mismatch "
            f"(the library has {versions['plugin']}, {user} has {versions['own']})."
        )
    if notes["doing"].startswith("describing") and _UNKNOWN_TOPOLOGY.search(error):
        reason = " ".join(error.partition(": ")[2].split())[:300]
        return (
            f"{libtpu}, which {user} loads, does not know the accelerator {spec.accelerator.name}: {reason}"
        )
    text = str(failure)
    return f"{user} with {libtpu}: {text[0].lower()}{text[1:]}"
