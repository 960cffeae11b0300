"""As much of torch and torch_xla as the topology and spawn probes use. A test appends lines that spoil it."""

import os
import sys
from types import ModuleType, SimpleNamespace

PLATFORM = os.environ["PJRT_DEVICE"]
COUNT = 4 if PLATFORM == "TPU" else int(os.environ["CPU_NUM_DEVICES"])
float32 = float


class Tensor(list):
    def to(self, device=None):
        return self

    cpu = to

    def dim(self):
        return 1

    def sum(self):
        return Tensor([sum(self)])

    def item(self):
        return self[0]


def tensor(values, dtype):
    return Tensor(values)


def arange(count, dtype):
    return Tensor(range(count))


def mark_sharding(values, mesh, axes):
    part = SimpleNamespace(data=SimpleNamespace(shape=(len(values) // COUNT,)))
    return SimpleNamespace(local_shards=[part] * COUNT)


def spawn(function, args, start_method):
    for ordinal in range(COUNT):
        function(ordinal, *args)


def global_runtime_device_count():
    return COUNT


def xla_device_hw(device):
    return PLATFORM


def _nothing(*arguments):
    return None


use_spmd = mark_step = xla_device = Mesh = _nothing
_XLAC = SimpleNamespace(_xla_get_runtime_devices=lambda: [f"{PLATFORM}:{i}" for i in range(COUNT)])

# This one module answers to every name that the probes import.
this: ModuleType = sys.modules[__name__]
core = xla_model = distributed = spmd = xla_multiprocessing = runtime = this
for name in ("core", "core.xla_model", "distributed", "distributed.spmd", "runtime"):
    sys.modules[f"torch_xla.{name}"] = this
sys.modules["torch_xla.distributed.xla_multiprocessing"] = this
