"""The parts of XLA's messages that we use, from xla_data.proto, hlo.proto and compile_options.proto."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from .protobuf import Field, Message, integer, integers, message, messages, text, texts


class Layout(Message):
    minor_to_major = integers(1)
    memory_space = integer(8)


class Shape(Message):
    element_type = integer(2)
    dimensions = integers(3)
    tuple_shapes: Field[list[Shape]] = messages(4, lambda data: shared_shape(data))
    layout = message(5, Layout)


# A large program has a hundred thousand instructions, and only hundreds of different shapes.
shared_shape: Callable[[bytes], Shape] = lru_cache(maxsize=4096)(Shape)


class ProgramShape(Message):
    parameters = messages(1, shared_shape)
    result = message(2, shared_shape)
    parameter_names = texts(3)


class OpSharding(Message):
    type = integer(1)
    tile_assignment_dimensions = integers(3)
    tuple_shardings: Field[list[OpSharding]] = messages(5, lambda data: OpSharding(data))


class OpMetadata(Message):
    op_name = text(2)
    source_file = text(3)
    source_line = integer(4)
    stack_frame_id = integer(15)


class DotDimensions(Message):
    lhs_contracting_dimensions = integers(1)


class OutputOperandAliasing(Message):
    output_shape_index = integers(1)
    operand_index = integer(2)


class Instruction(Message):
    name = text(1)
    opcode = text(2)
    shape = message(3, shared_shape)
    metadata = message(7, OpMetadata)
    parameter_number = integer(9)
    tuple_index = integer(13)
    custom_call_target = text(28)
    dot_dimension_numbers = message(30, DotDimensions)
    id = integer(35)
    operand_ids = integers(36)
    called_computation_ids = integers(38)
    output_operand_aliasing = messages(74, OutputOperandAliasing)


class Computation(Message):
    name = text(1)
    #: Each comes after its operands.
    instructions = messages(2, Instruction)
    program_shape = message(4, ProgramShape)
    id = integer(5)
    root_id = integer(6)


class Alias(Message):
    output_shape_index = integers(1)
    parameter_number = integer(2)
    parameter_shape_index = integers(3)


class Aliases(Message):
    entries = messages(1, Alias)


class Donor(Message):
    parameter_number = integer(1)
    parameter_shape_index = integers(2)


class Donors(Message):
    entries = messages(1, Donor)


class FileLocation(Message):
    file_name_id = integer(1)
    line = integer(3)


class StackFrame(Message):
    file_location_id = integer(1)
    parent_frame_id = integer(2)


class StackFrameIndex(Message):
    """Its ids count from 1, and 0 stands for none."""

    file_names = texts(1)
    file_locations = messages(3, FileLocation)
    stack_frames = messages(4, StackFrame)


class Module(Message):
    name = text(1)
    entry_computation_name = text(2)
    computations = messages(3, Computation)
    host_program_shape = message(4, ProgramShape)
    entry_computation_id = integer(6)
    input_output_alias = message(8, Aliases)
    spmd_output_sharding = message(12, OpSharding)
    spmd_parameters_shardings = messages(14, OpSharding)
    stack_frame_index = message(17, StackFrameIndex)
    buffer_donor = message(18, Donors)

    @property
    def entry(self) -> Computation:
        return next(one for one in self.computations if one.id == self.entry_computation_id)


class ModuleConfig(Message):
    entry_computation_layout = message(1, ProgramShape)
    replica_count = integer(4)
    num_partitions = integer(5)


class ModuleWithConfig(Message):
    """An HloProto, which is what XLA dumps, has its module in the same field."""

    hlo_module = message(1, Module)
    config = message(2, ModuleConfig)


class ComputationDevices(Message):
    replica_device_ids = integers(1)


class DeviceAssignment(Message):
    replica_count = integer(1)
    computation_count = integer(2)
    computation_devices = messages(3, ComputationDevices)


class BuildOptions(Message):
    device_ordinal = integer(1)
    num_replicas = integer(4)
    num_partitions = integer(5)
    use_spmd_partitioning = integer(6)
    device_assignment = message(9, DeviceAssignment)
    allow_spmd_sharding_propagation_to_output = integers(12)
    allow_spmd_sharding_propagation_to_parameters = integers(18)
    use_shardy_partitioner = integer(19)


class OptionValue(Message):
    string_field = text(1)
    int_field = integer(3)


class OptionOverride(Message):
    key = text(1)
    value = message(2, OptionValue)


class CompileOptions(Message):
    executable_build_options = message(3, BuildOptions)
    env_option_overrides = messages(7, OptionOverride)
