"""A program's signature as an HLO module. Frameworks read its shapes and shardings from one.

The compiled module itself won't do, since the framework's XLA may be too old to read it.
"""

from __future__ import annotations

from ...xla import protos, shapes
from ...xla.shapes import TUPLE
from ..compilers.program import Compiled


def module_with_config(compiled: Compiled) -> bytes:
    program, options = compiled.program, compiled.options
    taken = [one.shape.write(one.on_host) for one in program.parameters]
    result = protos.Shape.of(
        element_type=TUPLE, tuple_shapes=[one.shape.write(one.on_host) for one in program.outputs]
    )
    instructions = [
        protos.Instruction.of(name=f"p{at}", opcode="parameter", shape=shape, parameter_number=at, id=at + 1)
        for at, shape in enumerate(taken)
    ]
    root = protos.Instruction.of(
        name="body",
        opcode="custom-call",
        custom_call_target="tpuenv_virtual_tpu",
        shape=result,
        operand_ids=[one.id for one in instructions],
        id=len(taken) + 1,
    )
    signature = protos.ProgramShape.of(
        parameters=taken, result=result, parameter_names=[one.name for one in instructions]
    )
    entry = protos.Computation.of(
        name="main", instructions=[*instructions, root], program_shape=signature, id=1, root_id=root.id
    )
    shardings = {}
    if options.uses_spmd and options.partitions > 1:
        of_outputs = [one.sharding for one in program.outputs]
        shardings = {
            "spmd_parameters_shardings": [one.sharding for one in program.parameters],
            "spmd_output_sharding": protos.OpSharding.of(
                type=shapes.TUPLE_SHARDING, tuple_shardings=of_outputs
            ),
        }
    module = protos.Module.of(
        name=program.name,
        entry_computation_name=entry.name,
        entry_computation_id=entry.id,
        computations=entry,
        host_program_shape=signature,
        **shardings,
    )
    config = protos.ModuleConfig.of(
        entry_computation_layout=signature, replica_count=options.replicas, num_partitions=options.partitions
    )
    return protos.ModuleWithConfig.of(hlo_module=module, config=config).data
