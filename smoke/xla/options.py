"""What a program's compile options say about its devices."""

from __future__ import annotations

from dataclasses import dataclass

from . import protos


@dataclass(frozen=True)
class Options:
    replicas: int
    partitions: int
    #: Each device's id with its replica and partition, in the order in which PJRT passes their arguments.
    #: It is empty for a program that may run on any one device.
    assignment: dict[int, tuple[int, int]]
    raw_assignment: bytes
    uses_spmd: bool
    uses_shardy: bool
    #: For each parameter and output, whether the compiler may choose its sharding. One may stand for all.
    free_parameters: list[int]
    free_outputs: list[int]
    #: The compiler's flags that were set for this program alone.
    flags: dict[str, str]

    @classmethod
    def read(cls, data: bytes) -> Options:
        options = protos.CompileOptions(data)
        build = options.executable_build_options
        by_partition = [one.replica_device_ids for one in build.device_assignment.computation_devices]
        assignment = {}
        for replica, devices in enumerate(zip(*by_partition)):
            assignment.update({device: (replica, partition) for partition, device in enumerate(devices)})
        overrides = options.env_option_overrides
        return cls(
            replicas=build.num_replicas or 1,
            partitions=build.num_partitions or 1,
            assignment=assignment,
            raw_assignment=build.device_assignment.data,
            uses_spmd=bool(build.use_spmd_partitioning),
            uses_shardy=bool(build.use_shardy_partitioner),
            free_parameters=build.allow_spmd_sharding_propagation_to_parameters,
            free_outputs=build.allow_spmd_sharding_propagation_to_output,
            flags={one.key: one.value.string_field or str(one.value.int_field) for one in overrides},
        )
