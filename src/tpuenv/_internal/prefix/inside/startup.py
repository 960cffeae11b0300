"""Runs when an installed environment's Python starts, and does what an image's configuration would."""

from __future__ import annotations

import os
import sys


def _correct_for_spawn() -> None:
    """Kaggle and Colab set values that break `xmp.spawn`. tpuenv's `model/machine.py` has the same rules."""
    addresses = os.environ.get("TPU_PROCESS_ADDRESSES")
    # Kaggle describes one process, and torch_xla would give that description to every worker.
    # A worker's own children have real addresses, and keep its number.
    if addresses == "local" or (addresses is None and "KAGGLE_KERNEL_RUN_TYPE" in os.environ):
        os.environ.pop("TPU_PROCESS_ADDRESSES", None)
        if task := os.environ.pop("CLOUD_TPU_TASK_ID", None):
            os.environ.setdefault("TPU_WORKER_ID", task)
    # Colab gives its one chip the bounds of four, from which torch_xla would count four workers.
    has_one_chip = os.environ.get("TPU_ACCELERATOR_TYPE", "").endswith("-1")
    if has_one_chip and "TPU_CHIPS_PER_HOST_BOUNDS" in os.environ:
        os.environ["TPU_CHIPS_PER_HOST_BOUNDS"] = "1,1,1"


def run(env: dict[str, str], libraries: list[str]) -> None:
    for name, value in env.items():
        os.environ.setdefault(name, value)
    # A notebook's own kernel leaves these for its children, and they name its own packages.
    library = os.environ.get("TPU_LIBRARY_PATH", "")
    if library.endswith("-packages/libtpu/libtpu.so") and not library.startswith(sys.prefix + os.sep):
        del os.environ["TPU_LIBRARY_PATH"]
    if os.environ.get("MPLBACKEND", "").startswith(("module://matplotlib_inline", "module://ipykernel")):
        del os.environ["MPLBACKEND"]
    _correct_for_spawn()
    # A process keeps the first C++ library that it loads, and the system's may be too old for torch.
    for name in libraries:
        import ctypes

        ctypes.CDLL(os.path.join(sys.prefix, "lib", name))
