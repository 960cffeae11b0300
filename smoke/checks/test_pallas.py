"""torch_xla's Pallas kernels bring jax into its process, which must still load only one libtpu.

Where both frameworks have the same libtpu, flash attention must run. Where they have two, it must either
run on torch_xla's or be refused with the next step. The check has another name there, since it claims less.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..harness.check import Check, Trial, planned_by
from ..judging import pallas
from ..model.spec import Spec

_FIRST_WITH_FLASH_ATTENTION = (2, 4)


def has_two_libtpus(spec: Spec) -> bool:
    return spec.releases.get("jax") != spec.releases.get("torch_xla")


def kernels(spec: Spec) -> Iterator[Check]:
    if not (spec.has_chips and spec.holds("jax", "torch-xla")) or spec.accelerator.device_kind == "TPU v2":
        return
    release = tuple(map(int, re.findall(r"\d+", spec.packages["torch-xla"])[:2]))
    if release >= _FIRST_WITH_FLASH_ATTENTION:
        name = "one-libtpu:torch_xla" if has_two_libtpus(spec) else "pallas:torch_xla"
        # It must see libtpu's flags from before jax is imported, so it is no fork.
        yield Check(name, needs=("import:jax", "topology:torch_xla"), framework="torch_xla")


@planned_by(kernels)
def test_flash_attention_needs_one_libtpu(trial: Trial) -> None:
    trial.passed(pallas.verdict(trial.probe("pallas.flash_attention"), has_two_libtpus(trial.spec)))
