"""Judges what the probe of torch_xla's flash attention measured."""

from __future__ import annotations

from ..model.report import Evidence, NotPassed

_BARRIER_ON = "xla_tpu_use_enhanced_launch_barrier=true"
# A TPU multiplies in bfloat16, which keeps about three digits.
_TOLERANCE = 0.05


def verdict(found: Evidence, has_two: bool) -> str:
    """Gives the message of a pass, or raises the reason for a failure."""
    if _BARRIER_ON in found["flags"] and _BARRIER_ON not in found["flags_before"]:
        raise NotPassed("Importing jax turned libtpu's enhanced launch barrier on, which hangs torch_xla.")
    if len(found["loaded"]) > 1:
        raise NotPassed(f"The process loaded two libtpus: {' and '.join(found['loaded'])}.")
    if "refusal" in found:
        if not has_two:
            raise NotPassed(f"Flash attention was refused: {found['refusal']}")
        return "jax stayed off the TPU, and flash attention was refused. It needs `torch_xla[pallas]`."
    # Virtual chips load no libtpu, so only jax's answer shows what a real machine would load.
    if found["is_virtual"] and has_two and "/torch_xla/" not in (found["jax_library"] or ""):
        raise NotPassed("On real chips, jax would load its own libtpu beside torch_xla's.")
    if found["is_virtual"]:
        return "Flash attention ran, and needs only one libtpu. Its values were not computed."
    if not found["error"] <= _TOLERANCE:
        raise NotPassed(f"Flash attention differs from the CPU's result by {found['error']:.3g}.")
    return "Flash attention ran on one libtpu, and gave the CPU's result."
