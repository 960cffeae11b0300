"""Arrays on the devices: their shapes, and copies to and from the host."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ...xla import abi, pjrt
from ...xla.shapes import Shape
from .. import host_operations
from ..memory import padding
from . import native, values
from .ledger import Buffer, Demand, Listed
from .native import objects
from .tpu import DONE, Memory, Tpu, serves


def live(handle: int) -> Buffer:
    buffer: Buffer = objects[handle]
    if buffer.is_deleted:
        raise pjrt.error(abi.CODES["INVALID_ARGUMENT"], "Buffer has been deleted or donated.")
    return buffer


def _shape(call: Any) -> Shape:
    return Shape(call.type, tuple(native.read(call.dims, call.num_dims)))


def _memory(call: Any) -> Memory:
    memory: Memory = objects[call.memory] if call.memory else objects[call.device].memories[0]
    return memory


def _new(tpu: Tpu, shape: Shape, memory: Memory, value: values.Value) -> int:
    """Puts an array from elsewhere into a memory, if it fits."""
    size, line = padding.compact(shape, tpu.generation.tile_rows), tpu.callers.line()
    if memory.account:
        tpu.ledger.collect()
        demand = Demand(f"a new {shape}", line, size, arrays=lambda: [Listed(shape, size, line)])
        tpu.ledger.require(memory.account, demand)
    return tpu.ledger.add(Buffer(shape, size, memory, value, line))


def _gathered(address: int, shape: Shape, strides: list[int]) -> bytes:
    """Reads an array from the host's memory, in row-major order."""
    if not (strides and shape.host_bytes):
        return ctypes.string_at(address, shape.host_bytes)
    item = (ctypes.c_char * shape.item_bytes).from_address(address)
    first = np.frombuffer(memoryview(item), f"V{shape.item_bytes}")
    return np.lib.stride_tricks.as_strided(first, shape.dims, strides).tobytes()


@serves("Client_BufferFromHostBuffer")
def from_host(tpu: Tpu, call: Any) -> None:
    shape = _shape(call)
    value = None
    if values.is_worth_keeping(shape):
        strides = native.read(call.strides, call.num_strides, ctypes.c_int64)
        value = values.Known(_gathered(call.data, shape, strides))
    call.buffer, call.event = _new(tpu, shape, _memory(call), value), DONE


@serves("Client_CreateUninitializedBuffer")
def uninitialised(tpu: Tpu, call: Any) -> None:
    call.buffer = _new(tpu, _shape(call), _memory(call), None)


@serves("Buffer_ToHostBuffer")
def to_host(tpu: Tpu, call: Any) -> None:
    buffer = live(call.buffer)
    shape = buffer.shape
    if not call.destination:
        call.size = shape.host_bytes
        return
    call.event = DONE
    if not shape.host_bytes:
        return
    line = tpu.callers.line()
    host_operations.note(tpu.journal, line)
    known = tpu.evaluator.value_of(buffer.value, shape)
    if known is None or not known.is_exact:
        tpu.journal.note_once("placeholder", shape=str(shape), line=line or buffer.line)
    if known is None:
        native.clear(call.destination, shape.host_bytes)
        return
    data = known.data
    if call.layout and len(shape.dims) > 1:
        layout = abi.struct("MemoryLayout").from_address(call.layout)
        major_to_minor = native.read(layout.minor_to_major, layout.rank)[::-1]
        array = np.frombuffer(data, f"V{shape.item_bytes}").reshape(shape.dims)
        data = array.transpose(major_to_minor).tobytes()
    ctypes.memmove(call.destination, data, len(data))


@serves("Buffer_CopyToMemory")
def copy_to_memory(tpu: Tpu, call: Any) -> None:
    buffer = live(call.buffer)
    call.copy = _new(tpu, buffer.shape, objects[call.memory], buffer.value)


@serves("Buffer_CopyToDevice")
def copy_to_device(tpu: Tpu, call: Any) -> None:
    buffer = live(call.buffer)
    call.copy = _new(tpu, buffer.shape, objects[call.device].memories[0], buffer.value)


@serves("Buffer_Delete")
def delete(tpu: Tpu, call: Any) -> None:
    tpu.ledger.delete(objects[call.buffer])


@serves("Buffer_IsDeleted")
def is_deleted(tpu: Tpu, call: Any) -> None:
    call.is_deleted = objects[call.buffer].is_deleted


@serves("Buffer_ElementType")
def element_type(tpu: Tpu, call: Any) -> None:
    call.type = objects[call.buffer].shape.element


@serves("Buffer_Dimensions", "Buffer_UnpaddedDimensions")
def dimensions(tpu: Tpu, call: Any) -> None:
    dims = objects[call.buffer].shape.dims
    call.items, call.count = native.array(dims), len(dims)


@serves("Buffer_DynamicDimensionIndices")
def dynamic_dimensions(tpu: Tpu, call: Any) -> None:
    call.items, call.count = native.array(()), 0


@serves("Buffer_OnDeviceSizeInBytes")
def size(tpu: Tpu, call: Any) -> None:
    call.size = objects[call.buffer].size


@serves("Buffer_Device")
def device(tpu: Tpu, call: Any) -> None:
    call.device = objects[call.buffer].memory.device.handle


@serves("Buffer_Memory")
def memory(tpu: Tpu, call: Any) -> None:
    call.memory = objects[call.buffer].memory.handle


@serves("Buffer_IsOnCpu")
def is_on_cpu(tpu: Tpu, call: Any) -> None:
    call.is_on_cpu = False


@serves("Buffer_ReadyEvent")
def ready_event(tpu: Tpu, call: Any) -> None:
    call.event = DONE


@serves("Buffer_UnsafePointer")
def pointer(tpu: Tpu, call: Any) -> None:
    # It would be an address on the chip, which the host can only compare with others.
    call.pointer = call.buffer
