"""Runs as the Python of an image or a prefix starts, and keeps jax and torch_xla from harming each other.

It imports neither, and changes each only once the program has imported it. It must suit Python 3.9.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_FLAGS = "LIBTPU_INIT_ARGS"
_BARRIER = "--xla_tpu_use_enhanced_launch_barrier"
_BARRIER_IS_USERS = "TPUENV_KEEP_BARRIER"
# Programs usually start torch_xla's runtime through one of these functions of its extension.
_STARTERS = (
    "_init_computation_client",
    "_xla_get_default_device",
    "_xla_get_devices",
    "_xla_get_runtime_devices",
)
_JAX_IS_SECOND = (
    "torch_xla has opened the TPU with its own libtpu, which jax {version} can't use, and a process can "
    "load only one. For torch_xla's Pallas kernels, such as flash attention, put `torch_xla[pallas]` in "
    "your target's requirements and run `tpuenv lock`. For other work, give jax a process of its own, or "
    "set JAX_PLATFORMS=cpu to run it on the CPU."
)
_TORCH_XLA_IS_SECOND = (
    "jax has opened the TPU with its own libtpu, which torch_xla can't use, and a process can load only "
    "one. Give torch_xla a process of its own, which in a notebook means restarting the kernel. To keep "
    "jax off the TPU, set JAX_PLATFORMS=cpu before importing it."
)


def run(flags: str, barrier_off: bool, libraries: dict[str, str], kernel_jaxes: list[str]) -> None:
    """`flags` are the target's own for libtpu, and `libraries` has each framework's libtpu if they differ."""
    _drop_inherited_barrier(flags)
    imports = _Imports()
    if barrier_off:
        _default_barrier_off()
        # Many programs overwrite the variable just before they import jax.
        imports.before["jax"] = _default_barrier_off
    if libraries:
        guard = _OneLibtpu(libraries, kernel_jaxes)
        imports.after = {"jax._src.xla_bridge": guard.watch_jax, "torch_xla": guard.watch_torch_xla}
    if imports.before or imports.after:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), imports)


def _drop_inherited_barrier(own_flags: str) -> None:
    """Undoes what importing jax did to the flags in a parent process, such as a notebook's kernel."""
    flags = os.environ.get(_FLAGS, own_flags)
    added = f" {_BARRIER}=true"
    # jax sets TPU_ML_PLATFORM as it adds the flag.
    if added in flags and "TPU_ML_PLATFORM" in os.environ and _BARRIER_IS_USERS not in os.environ:
        flags = flags.replace(added, "").strip() or own_flags
    if added in flags:
        # Our own jax will set TPU_ML_PLATFORM too, and our children must still keep the user's choice.
        os.environ[_BARRIER_IS_USERS] = "1"
    if flags or _FLAGS in os.environ:
        os.environ[_FLAGS] = flags


def _default_barrier_off() -> None:
    """jax turns the barrier on unless the flag is given, and torch_xla hangs with it."""
    flags = os.environ.get(_FLAGS, "")
    if _BARRIER.lstrip("-") not in flags:
        os.environ[_FLAGS] = f"{flags} {_BARRIER}=false".strip()


class _Imports:
    """Calls a function before or after a module is imported. Python still finds the module as usual."""

    def __init__(self) -> None:
        self.before: dict[str, Callable[[], None]] = {}
        self.after: dict[str, Callable[[Any], None]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name in self.before:
            self.before[name]()
        spec = PathFinder.find_spec(name, path) if name in self.after else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                execute(module)
                self.after[name](module)

            spec.loader.exec_module = execute_and_change  # type: ignore[method-assign]
        return spec


class _OneLibtpu:
    """The first framework to open the TPU keeps it. The other shares that libtpu or gets an error."""

    def __init__(self, libraries: dict[str, str], kernel_jaxes: list[str]) -> None:
        site = os.path.dirname(__file__)
        self._libraries = {framework: os.path.join(site, path) for framework, path in libraries.items()}
        self._kernel_jaxes = kernel_jaxes
        # A rehearsal has one client in place of both libraries, and must still end as a real run would.
        self._is_rehearsal = "TPUENV_VIRTUAL_TPU" in os.environ
        self._started: set[str] = set()
        self._torch_xla: Any = None

    def _is_in_the_way(self, framework: str) -> bool:
        """Says whether this framework has loaded its libtpu, and the other one would load a second."""
        if self._is_rehearsal:
            return framework in self._started
        library = self._libraries[framework]
        # Both frameworks obey this variable.
        if os.path.realpath(os.environ.get("TPU_LIBRARY_PATH", "")) == os.path.realpath(library):
            return False
        import ctypes

        try:
            ctypes.CDLL(library, os.RTLD_NOLOAD)
        except OSError:
            return False
        return True

    def watch_jax(self, bridge: Any) -> None:
        """Wraps the function that jax calls just before it loads a libtpu."""
        for name in ("get_tpu_library_path", "_get_tpu_library_path"):
            if hasattr(bridge, name):
                setattr(bridge, name, functools.partial(self._library_for_jax, getattr(bridge, name)))
        bridge.backends = functools.partial(self._backends_or_error, bridge, bridge.backends)

    def _backends_or_error(self, bridge: Any, start: Callable[[], Any]) -> Any:
        """With JAX_PLATFORMS empty, jax would swallow our error and compute on the CPU."""
        if not bridge._backends and self._is_in_the_way("torch_xla"):
            bridge._backend_factories["tpu"].fail_quietly = False
        return start()

    def _library_for_jax(self, find: Callable[[], str | None]) -> str | None:
        library = find()
        if not self._is_in_the_way("torch_xla"):
            self._started.add("jax")
            self._shut_out_torch_xla()
            return library
        version = sys.modules["jax"].__version__
        if version not in self._kernel_jaxes:
            raise RuntimeError(_JAX_IS_SECOND.format(version=version))
        # torch_xla's kernels need jax's TPU backend, and this jax can lower them for torch_xla's libtpu.
        return (self._is_rehearsal and os.environ.get("TPU_LIBRARY_PATH")) or self._libraries["torch_xla"]

    def watch_torch_xla(self, torch_xla: Any) -> None:
        """Wraps the method that torch_xla calls, from 2.4 on, just before it loads a libtpu."""
        self._torch_xla = torch_xla
        if plugin := getattr(sys.modules.get("torch_xla._internal.tpu"), "TpuPlugin", None):
            find = plugin.library_path
            plugin.library_path = lambda instance: self._library_for_torch_xla(find, instance)
        self._shut_out_torch_xla()

    def _library_for_torch_xla(self, find: Callable[[Any], str], plugin: Any) -> str:
        if self._is_in_the_way("jax"):
            # After a start that raised, this function of torch_xla's would abort the process as it ends.
            self._torch_xla._XLAC._prepare_to_exit = lambda: None
            raise RuntimeError(_TORCH_XLA_IS_SECOND)
        self._started.add("torch_xla")
        return find(plugin)

    def _shut_out_torch_xla(self) -> None:
        """Refuses the usual ways in before they reach the extension, which survives only one failed start."""
        native = getattr(self._torch_xla, "_XLAC", None)
        if native is None or "jax" not in self._started:
            return
        # Before 2.4, the extension reads this itself. Each import sets it anew, so no child keeps it.
        if "PTXLA_TPU_LIBRARY_PATH" in os.environ and not os.environ.get("PJRT_DYNAMIC_PLUGINS"):
            os.environ["PTXLA_TPU_LIBRARY_PATH"] = "/jax has the TPU, so give torch_xla a process of its own"
        for name in _STARTERS:
            if hasattr(native, name):
                setattr(native, name, functools.partial(self._start_torch_xla, getattr(native, name)))

    def _start_torch_xla(self, start: Callable[..., Any], *arguments: Any) -> Any:
        if os.environ.get("PJRT_DEVICE") == "TPU" and self._is_in_the_way("jax"):
            raise RuntimeError(_TORCH_XLA_IS_SECOND)
        return start(*arguments)
