"""What goes into a compiler, and what comes out."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...xla import hlo, protos, shapes
from ...xla.options import Options
from ...xla.shapes import Shape
from ..memory import padding
from ..memory.estimate import Range, Temporary


class Source(NamedTuple):
    """A program as the framework hands it over."""

    #: jax gives "mlir", and torch_xla gives "hlo".
    form: str
    code: bytes
    #: A CompileOptionsProto.
    options: bytes
    #: The value of LIBTPU_INIT_ARGS.
    flags: str


class Refusal(NamedTuple):
    #: It is "compile-failed", "out-of-memory", or "unsupported" where a real TPU may have no trouble.
    kind: str
    message: str
    #: What a program that is too large would need.
    needed_bytes: int = 0


@dataclass(frozen=True)
class Port:
    """A parameter or an output, as one device has it."""

    shape: Shape
    #: With its padding.
    size: int
    #: An OpSharding.
    sharding: bytes
    on_host: bool
    name: str = ""
    #: Whether the program takes a parameter over, to reuse its memory.
    is_donated: bool = False

    @property
    def whole(self) -> Shape:
        return shapes.whole(self.shape, protos.OpSharding(self.sharding))


@dataclass(frozen=True)
class Program:
    name: str
    parameters: list[Port]
    outputs: list[Port]
    #: For each output that takes the memory of a donated parameter, the number of that parameter.
    aliases: dict[int, int]
    collectives: dict[str, int]
    #: Of its matrix products, with a loop's body counted once.
    flops: int
    temporaries: Range = field(default_factory=Range)
    #: The temporary arrays at its peak, where the compiler tells them.
    largest: Sequence[Temporary] = ()
    seconds: float = 0.0

    @property
    def memory(self) -> dict[str, int]:
        """Gives one device's bytes, under PJRT's names. An output that reuses an argument is in both."""
        return {
            "argument": _on_device(self.parameters),
            "output": _on_device(self.outputs),
            "alias": _on_device([self.outputs[number] for number in self.aliases]),
            "temp": self.temporaries.best,
        }


class Compiled(NamedTuple):
    source: Source
    digest: str
    options: Options
    program: Program


def _on_device(ports: Sequence[Port]) -> int:
    return sum(port.size for port in ports if not port.on_host)


def read(module: protos.Module, tile_rows: int) -> Program:
    """Describes a partitioned program. The members of a tuple count as parameters, or as outputs."""
    signature = module.host_program_shape
    parameters = _ports(signature.parameters, module.spmd_parameters_shardings, tile_rows)
    outputs = _ports([signature.result], [module.spmd_output_sharding], tile_rows)
    names = _parameter_names(module)
    parameters = [replace(one, name=names.get(number, "")) for number, one in enumerate(parameters)]
    program = Program(module.name, parameters, outputs, {}, hlo.collectives_in_module(module), _flops(module))
    return with_donations(program, module)


def with_donations(program: Program, module: protos.Module) -> Program:
    """A donor with no output of its own goes to the first output of its size that is left."""

    def number(entry: protos.Alias | protos.Donor) -> int:
        return (entry.parameter_shape_index or [entry.parameter_number])[0]

    aliases = {(one.output_shape_index or [0])[0]: number(one) for one in module.input_output_alias.entries}
    donors = sorted(map(number, module.buffer_donor.entries))
    donated = {*donors, *aliases.values()}
    free: dict[tuple[int, bool], list[int]] = {}
    for donor in reversed(donors):
        free.setdefault((program.parameters[donor].size, program.parameters[donor].on_host), []).append(donor)
    for at, output in enumerate(program.outputs):
        if at not in aliases and free.get((output.size, output.on_host)):
            aliases[at] = free[output.size, output.on_host].pop()
    parameters = [replace(one, is_donated=at in donated) for at, one in enumerate(program.parameters)]
    return replace(program, parameters=parameters, aliases=aliases)


def _ports(given: list[protos.Shape], shardings: list[protos.OpSharding], tile_rows: int) -> list[Port]:
    arrays = [leaf for shape in given for leaf in shapes.leaves(shape)]
    each = [leaf.data for sharding in shardings for leaf in shapes.sharding_leaves(sharding)]
    # An empty sharding says that every device has the whole array.
    each += [b""] * (len(arrays) - len(each))
    ports = []
    for array, sharding in zip(arrays, each):
        shape, on_host = Shape.read(array), array.layout.memory_space == shapes.HOST_SPACE
        ports.append(Port(shape, padding.compact(shape, tile_rows), sharding, on_host))
    return ports


def _parameter_names(module: protos.Module) -> dict[int, str]:
    """jax leaves each argument's path, such as `state.params['w']`, in its instruction's metadata."""
    parameters = [one for one in module.entry.instructions if one.opcode == "parameter"]
    names = {one.parameter_number: one.metadata.op_name.replace("\\'", "'") for one in parameters}
    # torch_xla only numbers its parameters.
    return {number: name for number, name in names.items() if not re.fullmatch(r"p\d+\.\d+", name)}


def _flops(module: protos.Module) -> int:
    total = 0
    for computation in module.computations:
        by_id = {one.id: one for one in computation.instructions}
        for one in computation.instructions:
            if one.opcode == "dot":
                left = by_id[one.operand_ids[0]].shape.dimensions
                summed = [left[axis] for axis in one.dot_dimension_numbers.lhs_contracting_dimensions]
                total += 2 * math.prod([*one.shape.dimensions, *summed])
    return total
