"""Judges what MaxText, vLLM and TorchTPU did. Each function returns or raises `NotPassed`."""

from __future__ import annotations

import math

from ..model.report import Evidence, NotPassed

MAXTEXT_TASK = {"steps": 5, "vocabulary": 128, "length": 16, "rows_per_device": 2}
# A new model's logits have a variance of 1, so its loss is about a half above that of an even guess.
_FIRST_LOSS = math.log(MAXTEXT_TASK["vocabulary"]) + 0.5
_FIRST_LOSS_TOLERANCE = 1.0


def maxtext(found: Evidence) -> None:
    """Every step trains on the same batch, so the loss must fall each time."""
    losses, steps = found["losses"], MAXTEXT_TASK["steps"]
    if len(losses) != steps:
        raise NotPassed(f"MaxText ran {len(losses)} of its {steps} steps.")
    tokens = found["count"] * MAXTEXT_TASK["rows_per_device"] * MAXTEXT_TASK["length"]
    if found["tokens"] != [tokens] * steps:
        raise NotPassed(f"MaxText's steps counted {found['tokens']} tokens, and the devices hold {tokens}.")
    if not math.isclose(losses[0], _FIRST_LOSS, abs_tol=_FIRST_LOSS_TOLERANCE):
        raise NotPassed(
            f"MaxText's first loss is {losses[0]:g}, and a new model's is near {_FIRST_LOSS:.2f}."
        )
    if not all(after < before for before, after in zip(losses, losses[1:])):
        raise NotPassed(f"The loss does not fall at every step: {losses}.")


def vllm(found: Evidence) -> None:
    if not found["is_tpu"]:
        raise NotPassed(
            f"vLLM chose {found['vllm_platform']}, not its TPU platform. VLLM_LOGGING_LEVEL=DEBUG prints why."
        )
    if not found["memory_bytes"]:
        raise NotPassed("vLLM's TPU platform finds no memory on the devices.")


def torch_tpu_device(found: Evidence) -> None:
    if found["platform"] != "tpu":
        raise NotPassed(
            "TorchTPU gave torch no `tpu` device. It finds only chips under /dev/vfio, as on v5e and later, "
            "and only while TORCH_DEVICE_BACKEND_AUTOLOAD isn't 0."
        )
