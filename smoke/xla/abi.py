"""The order of PJRT's functions, and the members of their arguments, after xla/pjrt/c/pjrt_c_api.h.

Both only ever grow at the end, so one description serves every release.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

# Each line is a function, in the order of `PJRT_Api`, and then its argument's members as far as we use them.
# A member is a pointer or a size, unless it ends in `:int` or `:bool`.
_FUNCTIONS = """
Error_Destroy error
Error_Message error text text_size
Error_GetCode error code:int
Plugin_Initialize
Plugin_Attributes items count
Event_Destroy event
Event_IsReady event is_ready:bool
Event_Error event
Event_Await event
Event_OnReady event callback user_arg
Client_Create options num_options kv_get kv_get_arg kv_put kv_put_arg client
Client_Destroy client
Client_PlatformName client text text_size
Client_ProcessIndex client process_index:int
Client_PlatformVersion client text text_size
Client_Devices client items count
Client_AddressableDevices client items count
Client_LookupDevice client id:int device
Client_LookupAddressableDevice client local_hardware_id:int device
Client_AddressableMemories client items count
Client_Compile client program options options_size executable
Client_DefaultDeviceAssignment client num_replicas:int num_partitions:int count items
Client_BufferFromHostBuffer client data type:int dims num_dims strides num_strides semantics:int device \
    memory layout event buffer
DeviceDescription_Id description id:int
DeviceDescription_ProcessIndex description process_index:int
DeviceDescription_Attributes description count items
DeviceDescription_Kind description text text_size
DeviceDescription_DebugString description text text_size
DeviceDescription_ToString description text text_size
Device_GetDescription device description
Device_IsAddressable device is_addressable:bool
Device_LocalHardwareId device local_hardware_id:int
Device_AddressableMemories device items count
Device_DefaultMemory device memory
Device_MemoryStats device in_use peak has_peak:bool allocations has_allocations:bool largest \
    has_largest:bool limit has_limit:bool
Memory_Id memory id:int
Memory_Kind memory text text_size
Memory_DebugString memory text text_size
Memory_ToString memory text text_size
Memory_AddressableByDevices memory items count
Executable_Destroy executable
Executable_Name executable text text_size
Executable_NumReplicas executable count
Executable_NumPartitions executable count
Executable_NumOutputs executable count
Executable_SizeOfGeneratedCodeInBytes executable size
Executable_GetCostAnalysis executable count items
Executable_OutputMemoryKinds executable count items sizes
Executable_OptimizedProgram executable program
Executable_Serialize executable text text_size owner deleter
LoadedExecutable_Destroy executable
LoadedExecutable_GetExecutable loaded executable
LoadedExecutable_AddressableDevices executable items count
LoadedExecutable_Delete executable
LoadedExecutable_IsDeleted executable is_deleted:bool
LoadedExecutable_Execute executable options arguments num_devices num_args outputs events device
Executable_DeserializeAndLoad client text text_size executable options options_size
LoadedExecutable_Fingerprint executable text text_size
Buffer_Destroy buffer
Buffer_ElementType buffer type:int
Buffer_Dimensions buffer items count
Buffer_UnpaddedDimensions buffer items count
Buffer_DynamicDimensionIndices buffer items count
Buffer_GetMemoryLayout
Buffer_OnDeviceSizeInBytes buffer size
Buffer_Device buffer device
Buffer_Memory buffer memory
Buffer_Delete buffer
Buffer_IsDeleted buffer is_deleted:bool
Buffer_CopyToDevice buffer device copy
Buffer_ToHostBuffer buffer layout destination size event
Buffer_IsOnCpu buffer is_on_cpu:bool
Buffer_ReadyEvent buffer event
Buffer_UnsafePointer buffer pointer
Buffer_IncreaseExternalReferenceCount buffer
Buffer_DecreaseExternalReferenceCount buffer
Buffer_OpaqueDeviceMemoryDataPointer
CopyToDeviceStream_Destroy stream
CopyToDeviceStream_AddChunk stream chunk event
CopyToDeviceStream_TotalBytes stream size
CopyToDeviceStream_GranuleSize stream size
CopyToDeviceStream_CurrentBytes stream size
TopologyDescription_Create
TopologyDescription_Destroy
TopologyDescription_PlatformName topology text text_size
TopologyDescription_PlatformVersion topology text text_size
TopologyDescription_GetDeviceDescriptions topology items count
TopologyDescription_Serialize topology text text_size owner deleter
TopologyDescription_Attributes topology items count
Compile
Executable_OutputElementTypes executable items count
Executable_OutputDimensions executable count items ranks
Buffer_CopyToMemory buffer memory copy
Client_CreateViewOfDeviceBuffer
Executable_Fingerprint executable text text_size
Client_TopologyDescription client topology
Executable_GetCompiledMemoryStats executable generated_code argument output alias temp
Memory_Kind_Id memory id:int
ExecuteContext_Create
ExecuteContext_Destroy
Buffer_CopyRawToHost
AsyncHostToDeviceTransferManager_Destroy
AsyncHostToDeviceTransferManager_TransferData
Client_CreateBuffersForAsyncHostToDevice
AsyncHostToDeviceTransferManager_RetrieveBuffer
AsyncHostToDeviceTransferManager_Device
AsyncHostToDeviceTransferManager_BufferCount
AsyncHostToDeviceTransferManager_BufferSize
AsyncHostToDeviceTransferManager_SetBufferError
AsyncHostToDeviceTransferManager_AddMetadata
Client_DmaMap client
Client_DmaUnmap client
Client_CreateUninitializedBuffer client dims num_dims type:int layout device memory buffer
Client_UpdateGlobalProcessInfo client
TopologyDescription_Deserialize
Client_CreateAliasBuffer
Client_FulfillAliasBuffer
LoadedExecutable_GetDeviceAssignment executable text text_size owner deleter
Client_CreateErrorBuffer
AsyncHostToDeviceTransferManager_TransferLiteral
Buffer_CopyRawToHostFuture
Device_PoisonExecution
Device_CreateAsyncTrackingEvent
AsyncTrackingEvent_Destroy
Executable_GetCompileOptions executable text text_size owner deleter
Buffer_DonateWithControlDependency
Event_Create
Event_Set
Device_GetAttributes device items count owner deleter
Client_Load
LoadedExecutable_AddressableDeviceLogicalIds executable items count
Buffer_Bitcast
Error_ForEachPayload
TopologyDescription_Fingerprint topology fingerprint
Executable_ParameterMemoryKinds executable count items sizes
Device_ClearMemoryStats device
TopologyDescription_MakeCanonicalShapeForMemorySpace
TopologyDescription_GetMemorySpaceKindIds
"""
# These are no function's argument, and start with the same two members.
_OTHER_STRUCTS = """
Program code code_size format format_size
NamedValue name name_size type:int value value_size
ExecuteOptions sends receives num_sends num_receives launch_id:int kept_inputs num_kept_inputs
MemoryLayout tiled_size tiled_extension minor_to_major rank
"""
_TYPES = {"": ctypes.c_uint64, "int": ctypes.c_int32, "bool": ctypes.c_bool}


def _members(text: str) -> dict[str, list[str]]:
    return {name: members for name, *members in map(str.split, text.strip().splitlines())}


#: The release of the API whose functions are listed above.
MINOR_VERSION = 112
FUNCTIONS = {name: place for place, name in enumerate(_members(_FUNCTIONS))}
_MEMBERS = _members(_FUNCTIONS) | _members(_OTHER_STRUCTS)
#: The codes of errors, which are gRPC's.
CODES = {
    "INVALID_ARGUMENT": 3,
    "NOT_FOUND": 5,
    "RESOURCE_EXHAUSTED": 8,
    "FAILED_PRECONDITION": 9,
    "ABORTED": 10,
    "UNIMPLEMENTED": 12,
    "INTERNAL": 13,
}


@cache
def struct(name: str) -> Any:
    """The ctypes class for a function's argument, or for one of the other structs."""
    fields = []
    for member in ["struct_size", "extension_start", *_MEMBERS[name]]:
        member_name, _, kind = member.partition(":")
        fields.append((member_name, _TYPES[kind]))
    return type(name, (ctypes.Structure,), {"_fields_": fields})
