"""Decide whether measurements are right. Each function returns or raises `NotPassed`."""

from __future__ import annotations

from dataclasses import dataclass

from ..model.report import Evidence, Mode, NotPassed
from ..model.spec import Accelerator
from ..tasks.problem import Problem

# float32 on a CPU errs by about 1e-6 here and bfloat16 by over 2e-3. A TPU's tanh is approximate, so it
# gets a wider tolerance, but not enough to hide bfloat16.
TOLERANCES = {"cpu": 1e-4, "tpu": 1e-3}
_SAME_KIND = {"TPU v5e": "TPU v5 lite", "TPU v5p": "TPU v5", "TPU v6e": "TPU v6 lite"}


@dataclass(frozen=True)
class Devices:
    """What a framework should find."""

    platform: str
    count: int
    local_count: int
    kind: str
    #: False where the accelerator's row has no count for this framework, and jax's stands in.
    confirmed: bool = True


def expected_devices(accelerator: Accelerator, framework: str, mode: Mode) -> Devices:
    listed = accelerator.jax_device_count if framework == "jax" else accelerator.torch_xla_device_count
    count = listed or accelerator.jax_device_count
    if mode == "simulated":
        return Devices("cpu", count, count, "cpu")
    local = accelerator.jax_local_device_count if framework == "jax" else count // accelerator.hosts
    return Devices("tpu", count, local, accelerator.device_kind, confirmed=listed is not None)


def platform(found: Evidence, expected: Devices) -> None:
    if found["platform"] == expected.platform:
        return
    if found["platform"] == "cpu":
        raise NotPassed("The framework fell back to the CPU instead of using the TPU.")
    raise NotPassed(f"The framework chose the platform {found['platform']}, not {expected.platform}.")


def devices(found: Evidence, expected: Devices) -> None:
    platform(found, expected)
    if expected.confirmed and found["count"] != expected.count:
        raise NotPassed(f"Found {found['count']} devices where the accelerator has {expected.count}.")
    if expected.confirmed and found["local_count"] != expected.local_count:
        raise NotPassed(f"This host has {found['local_count']} devices, not {expected.local_count}.")
    kinds(found, expected)


def canonical_kind(kind: str) -> str:
    return _SAME_KIND.get(kind, kind)


def kinds(found: Evidence, expected: Devices) -> None:
    for kind in found["kinds"]:
        if canonical_kind(kind) != canonical_kind(expected.kind):
            raise NotPassed(f"Found a device of kind {kind!r}, not {expected.kind!r}.")


def chips(found: list[str], accelerator: Accelerator) -> None:
    """Checks the chips' PCI ids, because torch_xla cannot always name a device's kind."""
    for chip in found:
        if chip != accelerator.pci_device_id:
            raise NotPassed(
                f"The chips here have PCI id {chip}; {accelerator.name} has {accelerator.pci_device_id}."
            )


def sharding(found: Evidence, rows: int) -> None:
    """Each device of this host must hold its own equal share of the rows."""
    share = rows // found["count"]
    if found["shard_rows"] != [share] * found["local_count"]:
        raise NotPassed(
            f"The input is not sharded over all devices: this host holds shards of {found['shard_rows']} "
            f"rows, not {found['local_count']} of {share}."
        )


def collective(found: Evidence) -> None:
    """Checks the sum over all devices, of which the first held 1, the second 2, and so on."""
    sharding(found, rows=found["count"])
    total = found["count"] * (found["count"] + 1) // 2
    if found["sum"] != total:
        raise NotPassed(f"The sum over {found['count']} devices came to {found['sum']:g}, not {total}.")


def training(found: Evidence, problem: Problem, tolerance: float) -> Evidence:
    sharding(found, rows=len(problem["x"]))
    if found.get("host_operations"):
        raise NotPassed(f"These operations fell back to the CPU: {', '.join(found['host_operations'])}.")
    return numbers(found, problem, tolerance)


def numbers(found: Evidence, problem: Problem, tolerance: float) -> Evidence:
    """Checks the losses and the first gradients against NumPy's."""
    # Images without a framework have no NumPy, and a broken one should first fail inside a probe.
    from ..tasks import reference

    losses, gradients = reference.train(problem)
    errors = {"loss": reference.relative_error(found["losses"][:1], losses[:1])}
    for name, gradient in gradients.items():
        errors[f"gradient of {name}"] = reference.relative_error(found["gradients"].get(name, []), gradient)
    errors["loss after updates"] = reference.relative_error(found["losses"], losses)
    evidence: Evidence = {"reference_losses": losses, "relative_errors": errors, "tolerance": tolerance}

    steps = list(zip(found["losses"], found["losses"][1:]))
    for name, error in errors.items():
        # With the first step right, a loss that doesn't fall is the plainer account of what went wrong.
        if name == "loss after updates" and not all(after < before for before, after in steps):
            raise NotPassed(f"The loss does not fall at every step: {found['losses']}.", **evidence)
        if error > tolerance:
            message = f"The {name} differs from NumPy's by {error:.1e}, over the tolerance of {tolerance:g}."
            raise NotPassed(message, **evidence)
    return evidence


def workers(found: list[Evidence], expected: Devices) -> None:
    """Checks the workers of `xmp.spawn`. Each summed the numbers up to its ordinal + 1."""
    if not found or (expected.confirmed and len(found) != expected.local_count):
        raise NotPassed(f"xmp.spawn ran {len(found)} workers, not {expected.local_count}.")
    ordinals = sorted(worker["ordinal"] for worker in found)
    if len(set(ordinals)) != len(ordinals):
        raise NotPassed(f"Workers share an ordinal: {ordinals}.")
    for worker in found:
        platform(worker, expected)
        kinds(worker, expected)
        ordinal = worker["ordinal"]
        total = (ordinal + 1) * (ordinal + 2) // 2
        if worker["sum"] != total:
            raise NotPassed(f"Worker {ordinal} computed {worker['sum']:g}, not {total}.")


def trust_store(found: Evidence) -> None:
    if not found["authorities"]:
        raise NotPassed(f"Python's ssl finds no certificate authority in {' or '.join(found['searched'])}.")
