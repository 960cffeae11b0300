"""Start torch_xla's workers. The parent must not touch a device, or they could not have it."""

from __future__ import annotations

import gc
import json
import multiprocessing
import os
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp

from . import note


def workers(imports_once: bool) -> dict[str, Any]:
    """With `imports_once`, one new process imports torch_xla, and the workers are forks of it."""
    note(doing="running xmp.spawn")
    folder = tempfile.mkdtemp(dir=os.getcwd())
    multiprocessing.set_forkserver_preload([xmp.__name__])
    xmp.spawn(_work, args=(folder,), start_method="forkserver" if imports_once else "spawn")
    reports = [json.loads(path.read_text()) for path in Path(folder).iterdir()]
    if reports and all(report["platform"] == "tpu" for report in reports):
        note(platform="tpu")
    return {"workers": sorted(reports, key=lambda report: report["ordinal"])}


def _work(ordinal: int, folder: str) -> None:
    # A worker, like its parent, need not take the framework's modules apart at exit.
    gc.freeze()
    device = xm.xla_device()
    total = torch.arange(ordinal + 2, dtype=torch.float32).to(device).sum()
    report = {
        "ordinal": ordinal,
        "platform": xm.xla_device_hw(device).lower(),
        "kinds": [xm.xla_device_kind(device)] if hasattr(xm, "xla_device_kind") else [],
        "sum": total.cpu().item(),
    }
    # Workers may be threads of one process, and a faulty runtime may repeat an ordinal.
    descriptor, _ = tempfile.mkstemp(dir=folder)
    with open(descriptor, "w") as file:
        json.dump(report, file)
