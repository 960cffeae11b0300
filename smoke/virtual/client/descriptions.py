"""PJRT's questions about the platform, the slice and what each of its devices is."""

from __future__ import annotations

import sys
import zlib
from typing import Any

from ...xla import protobuf
from . import native
from .native import objects
from .tpu import Device, Tpu, serves

#: The number of this field in XLA's PjRtTopologyDescriptionProto.
_PLATFORM_VERSION = 3


@serves("Plugin_Attributes")
def plugin_attributes(tpu: Tpu, call: Any) -> None:
    # Without this, jax writes an older StableHLO, which lacks new operations.
    stablehlo = sys.modules.get("jaxlib.mlir.dialects.stablehlo")
    attributes = {}
    if stablehlo and tpu.stage.compiler == "open":
        attributes["stablehlo_current_version"] = tuple(map(int, stablehlo.get_current_version().split(".")))
    call.items, call.count = native.named_values(attributes)


@serves("Client_PlatformName", "TopologyDescription_PlatformName")
def platform_name(tpu: Tpu, call: Any) -> None:
    call.text, call.text_size = native.text("tpu")


@serves("Client_PlatformVersion", "TopologyDescription_PlatformVersion")
def platform_version(tpu: Tpu, call: Any) -> None:
    # This text is in the keys of a framework's compilation cache, so ours never meet a real chip's.
    name = f"tpuenv virtual TPU {tpu.stage.accelerator.name}"
    # Before 0.7.2, jax refuses Pallas unless the text ends with a recent build time. This is in 2100.
    call.text, call.text_size = native.text(f"{name} (4102444800)")


@serves("Client_TopologyDescription")
def topology(tpu: Tpu, call: Any) -> None:
    call.topology = tpu.handle


@serves("TopologyDescription_GetDeviceDescriptions")
def all_descriptions(tpu: Tpu, call: Any) -> None:
    call.items, call.count = native.array(tuple(device.handle for device in tpu.devices)), len(tpu.devices)


@serves("TopologyDescription_Attributes")
def topology_attributes(tpu: Tpu, call: Any) -> None:
    call.items, call.count = native.named_values({})


@serves("TopologyDescription_Fingerprint")
def topology_fingerprint(tpu: Tpu, call: Any) -> None:
    call.fingerprint = zlib.crc32(repr(tpu.stage.accelerator).encode())


@serves("TopologyDescription_Serialize")
def serialised_topology(tpu: Tpu, call: Any) -> None:
    # jax only hashes this, and would log its lack for every program that it compiles.
    native.answer_with_bytes(call, protobuf.field(_PLATFORM_VERSION, repr(tpu.stage.accelerator)))


@serves("Device_GetDescription")
def description(tpu: Tpu, call: Any) -> None:
    """A device is its own description."""
    call.description = call.device


@serves("DeviceDescription_Id")
def device_id(tpu: Tpu, call: Any) -> None:
    call.id = objects[call.description].id


@serves("DeviceDescription_ProcessIndex")
def process_of_device(tpu: Tpu, call: Any) -> None:
    call.process_index = objects[call.description].process


@serves("DeviceDescription_Kind")
def kind(tpu: Tpu, call: Any) -> None:
    call.text, call.text_size = native.text(tpu.stage.accelerator.device_kind)


@serves("DeviceDescription_DebugString")
def short_name(tpu: Tpu, call: Any) -> None:
    device: Device = objects[call.description]
    place = ",".join(map(str, [*device.place.coords, device.place.core_on_chip]))
    call.text, call.text_size = native.text(f"TPU_{device.id}(process={device.process},({place}))")


@serves("DeviceDescription_ToString")
def long_name(tpu: Tpu, call: Any) -> None:
    device: Device = objects[call.description]
    coords = ",".join(map(str, device.place.coords))
    call.text, call.text_size = native.text(
        f"TpuDevice(id={device.id}, process_index={device.process}, coords=({coords}), "
        f"core_on_chip={device.place.core_on_chip})"
    )


@serves("DeviceDescription_Attributes")
def description_attributes(tpu: Tpu, call: Any) -> None:
    call.items, call.count = _attributes(tpu, objects[call.description])


@serves("Device_GetAttributes")
def device_attributes(tpu: Tpu, call: Any) -> None:
    call.items, call.count = _attributes(tpu, objects[call.device])
    call.owner, call.deleter = 0, native.NOTHING


def _attributes(tpu: Tpu, device: Device) -> tuple[int, int]:
    return native.named_values({**device.place._asdict(), "num_cores": tpu.generation.cores})
