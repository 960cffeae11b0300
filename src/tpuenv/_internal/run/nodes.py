"""The GKE nodes that a JobSet asks for."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tpuenv._internal.model import accelerators
from tpuenv._internal.utils import ui
from tpuenv.errors import InputError

SPOT = "cloud.google.com/gke-spot"
_LABELS = {
    "v3": "tpu-v3-slice",
    "v4": "tpu-v4-podslice",
    "v5litepod": "tpu-v5-lite-podslice",
    "v5p": "tpu-v5p-slice",
    "v6e": "tpu-v6e-slice",
    "tpu7x": "tpu7x",
}
_WORD = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
"""Kubernetes allows this as a label's value, and as its name."""
_RESERVATION = re.compile(
    r"(projects/(?P<project>[^/]+)/(zones/[^/]+/)?reservations/)?(?P<name>[^/]+)"
    r"(/reservationBlocks/(?P<blocks>[^/]+)(/reservationSubBlocks/(?P<subblocks>[^/]+))?)?"
)


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where in a cluster a job is to run. `api.run` explains the fields."""

    slices: int = 1
    chips_per_host: int | None = None
    spot: bool = False
    reservation: str | None = None
    placement_policy: str | None = None
    node_selectors: Sequence[str] = ()
    queue: str | None = None
    host_network: bool | None = None


@dataclass(frozen=True)
class Nodes:
    """The nodes of one slice."""

    selector: dict[str, str]
    hosts: int
    chips_per_host: int


def label_value(flag: str, text: str) -> str:
    if not re.fullmatch(_WORD, text):
        raise InputError(
            f"{flag} can't be {ui.brief(text)!r}.", "Use up to 63 letters, digits, dashes and dots."
        )
    return text


def wanted(accelerator: str, topology: str | None, placement: Placement) -> Nodes:
    generation, _ = accelerators.split(accelerator)
    if generation not in _LABELS:
        raise InputError(f"No GKE node label is known for {accelerator}.", "Name another with --accelerator.")
    axes = _topology(accelerator, topology)
    each = _chips_per_host(accelerator, placement)
    hosts = accelerators.chips(accelerator) // each
    label = "tpu-v3-device" if generation == "v3" and hosts == 1 else _LABELS[generation]
    selector = {"cloud.google.com/gke-tpu-accelerator": label, "cloud.google.com/gke-tpu-topology": axes}
    selector |= _capacity(placement)
    if placement.placement_policy is not None:
        policy = label_value("--placement-policy", placement.placement_policy)
        selector["cloud.google.com/placement-policy-name"] = policy
    elif generation == "tpu7x" and hosts > 1:
        ui.warn(
            f"GKE makes a node pool for a {accelerator} only with --placement-policy. "
            f"xpk names it {accelerator}-{axes}-placement-policy"
        )
    for text in placement.node_selectors:
        name, value = _node_selector(text)
        if selector.setdefault(name, value) != value:
            raise InputError(f"{name} is already {selector[name]}.", "Drop that --node-selector.")
    if placement.slices > 1 and hosts == 1:
        ui.warn(f"GKE documents multislice only for slices of several hosts, and a {accelerator} is one host")
    return Nodes(selector, hosts, each)


def _topology(accelerator: str, given: str | None) -> str:
    generation, size = accelerators.split(accelerator)
    row = accelerators.table().get(f"{generation}-{size}")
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
        return accelerators.shaped(f"{generation}:{axes}").topology
    except InputError:
        ui.warn(f"{axes} is not a known topology of {generation}, so no node may have it")
        return axes


def _chips_per_host(accelerator: str, placement: Placement) -> int:
    sizes = accelerators.host_sizes(accelerator)
    if not sizes:
        raise InputError(f"No hosts add up to a {accelerator}.", "Name another with --accelerator.")
    if placement.chips_per_host is not None:
        if placement.chips_per_host not in sizes:
            raise InputError(
                f"A {accelerator} has no hosts of {placement.chips_per_host} chips.",
                f"Its hosts have {' or '.join(map(str, sizes))}.",
            )
        return placement.chips_per_host
    # Multislice is for slices of several hosts.
    if placement.slices > 1:
        return min(sizes)
    if len(sizes) > 1:
        ui.say(
            f"This asks for one host of {max(sizes)} chips. For a node pool with hosts of {min(sizes)}, "
            f"as xpk makes them, add --chips-per-host {min(sizes)}."
        )
    return max(sizes)


def _capacity(placement: Placement) -> dict[str, str]:
    if placement.reservation is None:
        return {SPOT: "true"} if placement.spot else {}
    if placement.spot:
        raise InputError("Spot VMs can't come from a reservation.", "Choose --spot or --reservation.")
    match = _RESERVATION.fullmatch(placement.reservation)
    if not match:
        raise InputError(
            f"{ui.brief(placement.reservation)!r} is not a reservation.",
            "Write [projects/PROJECT/reservations/]NAME[/reservationBlocks/BLOCK].",
        )
    return {
        f"cloud.google.com/reservation-{part}": label_value("--reservation", value)
        for part, value in match.groupdict().items()
        if value
    }


def _node_selector(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not re.fullmatch(rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_WORD}", name) or not value:
        raise InputError(f"{ui.brief(text)!r} is not a node selector.", "Write it like LABEL=VALUE.")
    return name, label_value(f"The value of {name}", value)
