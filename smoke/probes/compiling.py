"""Compile a step for a TPU topology, with the libtpu that the step's own framework would load.

A probe that `compiled.step` starts receives `target`, and returns what one of these returns. With jax:

    def compile_step(target):
        tpu = compiling.Jax(target)
        mesh = Mesh(np.array(tpu.devices), ("data",))
        batch = jax.ShapeDtypeStruct((64, 16), "float32", sharding=NamedSharding(mesh, P("data")))
        return tpu.compile(jax.jit(step, out_shardings=NamedSharding(mesh, P())), batch)

These devices hold no data, so the arguments are shapes with shardings. With torch_xla, trace one step
under SPMD on the simulated devices, which are as many as the target's, and don't call `mark_step`:

    def compile_step(target):
        tpu = compiling.TorchXla(target)
        ...  # use_spmd, mark_sharding, forward, backward, optimiser.step()
        return tpu.compile([loss, *model.parameters()])

Each class imports only its own framework, since an image may lack the other.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from ..model.topology import Target
from ..xla import hlo, pjrt
from . import finish, note


class Jax:
    """The target's devices, as jax gets them from its libtpu."""

    def __init__(self, target: Target) -> None:
        from jax._src import xla_bridge
        from jax.experimental import topologies

        self._target = target
        # The function lost its underscore between releases.
        find = getattr(xla_bridge, "get_tpu_library_path", None) or xla_bridge._get_tpu_library_path
        self._libtpu = _found(find())
        self._libtpu["pjrt_api"] = pjrt.Plugin(self._libtpu["path"]).version
        note(libtpu=self._libtpu, doing=f"describing {target['topology']}")
        # This is also where jaxlib checks the library's version and initialises it.
        topology = topologies.get_topology_desc(target["topology"], "tpu", **target["options"])
        self.devices = list(topology.devices)
        self._libtpu["build"] = " ".join(self.devices[0].client.platform_version.split())
        note(libtpu=self._libtpu, doing="tracing the step")

    def describe(self) -> dict[str, Any]:
        return _description(self._target, self._libtpu, [device.device_kind for device in self.devices])

    def compile(self, jitted: Any, *arguments: Any) -> dict[str, Any]:
        lowered = jitted.lower(*arguments)
        start = _start_compiling(self._target)
        executable = lowered.compile()
        seconds = _finish_compiling(start)
        sizes = executable.memory_analysis()
        memory = {part: getattr(sizes, f"{part}_size_in_bytes") for part in pjrt.MEMORY_PARTS}
        collectives = hlo.collectives_in_text(executable.as_text())
        return {**self.describe(), "collectives": collectives, "memory": memory, "seconds": seconds}


class TorchXla:
    """torch_xla cannot compile without a chip, so its libtpu is driven through the PJRT C API."""

    def __init__(self, target: Target) -> None:
        # The import makes torch_xla's choice, and leaves it in the environment for its runtime.
        import torch_xla  # noqa: F401

        self._target = target
        self._libtpu = _found(os.environ.get("TPU_LIBRARY_PATH") or os.environ.get("PTXLA_TPU_LIBRARY_PATH"))
        self._plugin = pjrt.Plugin(self._libtpu["path"])
        self._libtpu["pjrt_api"] = self._plugin.version
        note(libtpu=self._libtpu)
        self._plugin.initialise()
        note(doing=f"describing {target['topology']}")
        self._topology = self._plugin.topology(target["topology"], target["options"])
        self._kinds = self._plugin.device_kinds(self._topology)
        self._libtpu["build"] = " ".join(self._plugin.build(self._topology).split())
        note(libtpu=self._libtpu, doing="tracing the step")

    def describe(self) -> dict[str, Any]:
        return _description(self._target, self._libtpu, self._kinds)

    def finish_if_accepted(self) -> NoReturn:
        """Let torch_xla's own loader check and initialise the library, and stop short of the chip."""
        import torch_xla

        note(doing="loading libtpu")
        self._plugin.divert_clients(lambda: finish(self.describe()))
        os.environ["PJRT_DEVICE"] = "TPU"
        devices = torch_xla._XLAC._xla_get_runtime_devices()
        raise RuntimeError(f"torch_xla found {devices} without asking this libtpu")

    def compile(self, outputs: Sequence[Any]) -> dict[str, Any]:
        """Compile the pending graph that gives these tensors."""
        import torch_xla.core.xla_model as xm

        note(doing="exporting the step as StableHLO")
        program = xm.get_stablehlo_bytecode(list(outputs))
        start = _start_compiling(self._target)
        executable = self._plugin.compile(self._topology, program, hlo.spmd_options(len(self._kinds)))
        seconds = _finish_compiling(start)
        collectives = hlo.collectives_in_module(hlo.module_of(*self._plugin.optimised_program(executable)))
        memory = self._plugin.memory(executable)
        return {**self.describe(), "collectives": collectives, "memory": memory, "seconds": seconds}


def describe(framework: str, target: Target) -> dict[str, Any]:
    if framework == "torch_xla":
        TorchXla(target).finish_if_accepted()
    return Jax(target).describe()


def _found(path: str | None) -> dict[str, Any]:
    note(libtpu={"path": path}, doing="loading libtpu")
    if not path:
        raise FileNotFoundError("the framework finds no libtpu")
    return {"path": path}


def _description(target: Target, libtpu: dict[str, Any], kinds: list[str]) -> dict[str, Any]:
    return {
        "topology": target["topology"],
        "count": len(kinds),
        "kinds": sorted(set(kinds)),
        "libtpu": libtpu,
    }


def _start_compiling(target: Target) -> float:
    note(doing=f"compiling for {target['accelerator']}", compiling=True)
    return time.monotonic()


def _finish_compiling(start: float) -> float:
    note(doing="reading the compiled step")
    return round(time.monotonic() - start, 2)
