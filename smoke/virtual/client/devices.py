"""PJRT's questions about the client, its devices and their memories."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

from ...xla import abi, pjrt
from . import native
from .native import objects
from .tpu import MEMORY_KINDS, Device, Memory, Tpu, serves

_OnReady = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


def answer_with(call: Any, things: Iterable[Device | Memory]) -> None:
    handles = tuple(thing.handle for thing in things)
    call.items, call.count = native.array(handles), len(handles)


@serves("Client_Create")
def create(tpu: Tpu, call: Any) -> None:
    tpu.open()
    call.client = tpu.handle


@serves("Client_ProcessIndex")
def process_index(tpu: Tpu, call: Any) -> None:
    call.process_index = tpu.local[0].process


@serves("Client_Devices")
def all_devices(tpu: Tpu, call: Any) -> None:
    answer_with(call, tpu.devices)


@serves("Client_AddressableDevices")
def own_devices(tpu: Tpu, call: Any) -> None:
    answer_with(call, tpu.local)


@serves("Client_AddressableMemories")
def own_memories(tpu: Tpu, call: Any) -> None:
    answer_with(call, (memory for device in tpu.local for memory in device.memories))


@serves("Client_LookupDevice")
def device_by_id(tpu: Tpu, call: Any) -> None:
    if call.id not in tpu.by_id:
        raise pjrt.error(abi.CODES["INVALID_ARGUMENT"], f"No device has the id {call.id}.")
    call.device = tpu.by_id[call.id].handle


@serves("Client_LookupAddressableDevice")
def device_by_local_id(tpu: Tpu, call: Any) -> None:
    call.device = tpu.local[call.local_hardware_id].handle


@serves("Client_DefaultDeviceAssignment")
def default_assignment(tpu: Tpu, call: Any) -> None:
    count = call.num_replicas * call.num_partitions
    if count > len(tpu.devices):
        raise pjrt.error(abi.CODES["INVALID_ARGUMENT"], f"{count} devices are wanted of {len(tpu.devices)}.")
    native.write(call.items, [device.id for device in tpu.devices[:count]], ctypes.c_int32)


@serves("Device_IsAddressable")
def is_addressable(tpu: Tpu, call: Any) -> None:
    call.is_addressable = objects[call.device].local_id >= 0


@serves("Device_LocalHardwareId")
def local_id(tpu: Tpu, call: Any) -> None:
    call.local_hardware_id = objects[call.device].local_id


@serves("Device_AddressableMemories")
def memories(tpu: Tpu, call: Any) -> None:
    device = objects[call.device]
    answer_with(call, device.memories if device.local_id >= 0 else [])


@serves("Device_DefaultMemory")
def default_memory(tpu: Tpu, call: Any) -> None:
    call.memory = objects[call.device].memories[0].handle


@serves("Device_MemoryStats")
def memory_stats(tpu: Tpu, call: Any) -> None:
    tpu.ledger.collect()
    account = objects[call.device].account
    # A framework leaves the figures that we don't give uninitialised.
    first = type(call).in_use.offset
    ctypes.memset(ctypes.addressof(call) + first, 0, call.struct_size - first)
    call.in_use, call.peak, call.limit = account.used, account.peak, tpu.ledger.limit
    call.allocations = len(account.buffers)
    call.has_peak = call.has_limit = call.has_allocations = True


@serves("Device_ClearMemoryStats")
def clear_memory_stats(tpu: Tpu, call: Any) -> None:
    account = objects[call.device].account
    account.peak = account.used


@serves("Memory_Id")
def memory_id(tpu: Tpu, call: Any) -> None:
    memory = objects[call.memory]
    call.id = memory.device.id * len(MEMORY_KINDS) + MEMORY_KINDS.index(memory.kind)


@serves("Memory_Kind_Id")
def memory_kind_id(tpu: Tpu, call: Any) -> None:
    call.id = MEMORY_KINDS.index(objects[call.memory].kind)


@serves("Memory_Kind")
def memory_kind(tpu: Tpu, call: Any) -> None:
    call.text, call.text_size = native.text(objects[call.memory].kind)


@serves("Memory_DebugString", "Memory_ToString")
def memory_name(tpu: Tpu, call: Any) -> None:
    memory = objects[call.memory]
    call.text, call.text_size = native.text(f"VirtualMemory(kind={memory.kind}, device={memory.device.id})")


@serves("Memory_AddressableByDevices")
def device_of_memory(tpu: Tpu, call: Any) -> None:
    answer_with(call, [objects[call.memory].device])


@serves("Event_IsReady")
def is_ready(tpu: Tpu, call: Any) -> None:
    call.is_ready = True


@serves("Event_OnReady")
def on_ready(tpu: Tpu, call: Any) -> None:
    _OnReady(call.callback)(None, call.user_arg)
