"""PJRT's table of functions, filled with ours."""

from __future__ import annotations

import ctypes
import os
import traceback
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from ...xla import abi, pjrt
from .. import stage
from . import buffers, callbacks, descriptions, devices, executables, native, running  # noqa: F401
from .tpu import HANDLERS, Tpu, serves

_DESTROYING = (
    "Buffer_Destroy",
    "Executable_Destroy",
    "LoadedExecutable_Destroy",
    "CopyToDeviceStream_Destroy",
)
_NOTHING_TO_DO = (
    "Buffer_DecreaseExternalReferenceCount",
    "Buffer_IncreaseExternalReferenceCount",
    "Client_Destroy",
    "Client_DmaMap",
    "Client_DmaUnmap",
    "Client_UpdateGlobalProcessInfo",
    "Error_Destroy",
    "Error_ForEachPayload",
    "Event_Await",
    "Event_Destroy",
    "Event_Error",
    "ExecuteContext_Create",
    "ExecuteContext_Destroy",
    "Plugin_Initialize",
)
# A framework does without these, so their lack is no finding.
_OPTIONAL = ("Buffer_GetMemoryLayout",)
_Function = CFUNCTYPE(c_void_p, c_void_p)


@cache
def table() -> int:
    """`GetPjrtApi` in native.c returns this address."""
    tpu = native.forever(Tpu(stage.load(Path(os.environ[stage.VARIABLE]))))
    functions = [_function(tpu, name) for name in abi.FUNCTIONS]
    size = ctypes.sizeof(pjrt.Header) + ctypes.sizeof(c_void_p) * len(functions)
    header = pjrt.Header(
        struct_size=size, extension_start=_PROFILER, version_size=24, major=0, minor=abi.MINOR_VERSION
    )
    return native.text(bytes(header) + bytes((c_void_p * len(functions))(*functions)))[0]


def _function(tpu: Tpu, name: str) -> int:
    if name in _DESTROYING:
        return native.DESTROY
    if name in _NOTHING_TO_DO:
        return native.NOTHING
    if name in HANDLERS:
        return _callback(tpu, name, HANDLERS[name])

    def lacking(_: int) -> int:
        message = f"The virtual TPU lacks PJRT_{name}."
        if name not in _OPTIONAL:
            tpu.journal.note_once("failed", kind="unsupported", message=message, line=tpu.callers.line())
        return _as_error(pjrt.error(abi.CODES["UNIMPLEMENTED"], message))

    return native.address_of(_Function(lacking))


def _callback(tpu: Tpu, name: str, handler: Callable[[Tpu, Any], None]) -> int:
    argument_at = abi.struct(name).from_address

    def serve(address: int) -> int | None:
        try:
            handler(tpu, argument_at(address))
        except pjrt.PjrtError as error:
            return _as_error(error)
        except BaseException:
            # No exception can cross into C, where it would read as success.
            message = f"The virtual TPU failed in PJRT_{name}:\n{traceback.format_exc()}"
            tpu.journal.note("failed", kind="unsupported", message=message, line=tpu.callers.line())
            return _as_error(pjrt.error(abi.CODES["INTERNAL"], message))
        return None

    return native.address_of(_Function(serve))


def _as_error(error: pjrt.PjrtError) -> int:
    # The exception itself would keep alive the frames, and so the arrays, of a program that recovers.
    return native.instance(pjrt.error(error.code, error.message), _ERROR_TABLE)


@serves("Error_Message")
def error_message(tpu: Tpu, call: Any) -> None:
    call.text, call.text_size = native.text(native.objects[call.error].message)


@serves("Error_GetCode")
def error_code(tpu: Tpu, call: Any) -> None:
    call.code = native.objects[call.error].code


def _write_message(error: int, text_at: int, size_at: int) -> None:
    text, size = native.text(native.objects[error].message)
    native.write(text_at, [text])
    native.write(size_at, [size])


# Newer frameworks read an error through a table of its own. That starts with its size, an error's size and
# its extensions. Its functions destroy an error, and give its message, its code and its payloads.
_ERROR_TABLE = native.array(
    (
        56,
        8,
        0,
        native.NOTHING,
        native.address_of(CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)(_write_message)),
        native.address_of(CFUNCTYPE(c_int, c_void_p)(lambda error: native.objects[error].code)),
        native.NOTHING,
    )
)

# jax crashes in `jax.profiler` unless there is this extension. Our profiler records nothing, so only its last
# function acts: it writes a size of 0 into the fourth member of its argument.
_collect_data = native.address_of(_Function(lambda call: native.write(call + 24, [0])))
_PROFILER_TABLE = native.array((80, 0, *[native.NOTHING] * 7, _collect_data))
# An extension starts with its size, its type and the next extension.
_PROFILER = native.array((40, 1, 0, _PROFILER_TABLE, 0))
