"""Which values a TPU stores, and which it computes inside the instruction that reads them.

A TPU fuses element-wise work and changes of shape into the inputs and the output of a matrix product or a
reduction. So a mask, a cast or a scaled copy is usually never stored.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Union

from ...xla import protos, shapes
from ...xla.shapes import Shape
from . import liveness, opcodes, padding
from .readers import Readers
from .steps import Array, Body, Step

# Small inputs beside a large one, such as a row's maximum, don't decide whether a value is stored.
_NEGLIGIBLE = 1.2
# By default, XLA windows a product from this size of operand, and for up to this many shards.
_WINDOWED_BYTES, _WINDOWED_SHARDS = 256 << 20, 32


@dataclass(frozen=True)
class Model:
    computations: dict[int, protos.Computation]
    tile_rows: int
    #: Whether to assume the worse, wherever the TPU's compiler has a choice that we can't foresee.
    is_cautious: bool


@dataclass(eq=False)
class Fused:
    """A value that is stored only if a reader needs it to be."""

    instruction: protos.Instruction
    reads: dict[Array, None] = field(default_factory=dict)
    #: The arrays that it reads at other places than that of the element which it computes.
    reads_across: set[Array] = field(default_factory=set)
    has_product: bool = False
    stored: Array | None = None


Leaf = Union[Array, Fused]
Value = Union[Leaf, list["Value"]]


def fuse(computation: protos.Computation, on_host: Sequence[bool], model: Model) -> Body:
    """`on_host` says of each array among the parameters whether it lies in the host's memory."""
    return _Fusion(computation, model).body(on_host)


class _Fusion:
    def __init__(self, computation: protos.Computation, model: Model) -> None:
        self._computation, self._model = computation, model
        self._steps: list[Step] = []
        self._readers = Readers(computation, model.is_cautious)

    def body(self, on_host: Sequence[bool]) -> Body:
        values: dict[int, Value] = {}
        parameters: list[Array] = []
        places = iter(on_host)
        given = [one for one in self._computation.instructions if one.opcode == "parameter"]
        for one in sorted(given, key=lambda one: one.parameter_number):
            arrays = [self._array(leaf, None, next(places, False)) for leaf in shapes.leaves(one.shape)]
            values[one.id] = _nested(one.shape, iter(arrays))
            parameters += arrays
        for one in self._computation.instructions:
            if one.opcode != "parameter":
                values[one.id] = self._value(one, [values[number] for number in one.operand_ids])
        results = [self._stored(leaf) for leaf in _leaves(values[self._computation.root_id])]
        return Body(parameters, self._steps, results)

    def _value(self, one: protos.Instruction, operands: list[Value]) -> Value:
        if one.opcode == "tuple":
            return operands
        if one.opcode == "get-tuple-element":
            assert isinstance(operands[0], list)
            return operands[0][one.tuple_index]
        leaves = _leaves(operands)
        on_host = [leaf for leaf in leaves if isinstance(leaf, Array) and leaf.on_host]
        if one.opcode == "opt-barrier":
            return self._views(one, leaves)
        if one.opcode == "while":
            return self._loop(one, leaves)
        if one.opcode in ("call", "conditional"):
            return self._call(one, operands)
        if one.custom_call_target in (opcodes.TO_HOST, opcodes.TO_DEVICE):
            to_host = one.custom_call_target == opcodes.TO_HOST
            return operands[0] if to_host == bool(on_host) else self._unfused(one, leaves, to_host)
        if on_host and one.opcode in opcodes.KEEP_PLACE:
            return self._unfused(one, on_host, on_host=True)
        if one.opcode == "reshape" and isinstance(leaves[0], Array) and self._is_bitcast(one, leaves[0]):
            return self._views(one, leaves)
        if opcodes.is_fusible(one) or self._is_windowed(one, leaves):
            return self._fusible(one, leaves)
        if opcodes.fuses_operands(one):
            return self._reduction_or_update(one, leaves)
        return self._unfused(one, leaves)

    def _is_windowed(self, one: protos.Instruction, operands: list[Leaf]) -> bool:
        """A TPU passes the shards of a very large operand round to a product, and never gathers them all."""
        if one.opcode != "all-gather" or self._model.is_cautious:
            return False
        shard = (
            operands[0].shape if isinstance(operands[0], Array) else Shape.read(operands[0].instruction.shape)
        )
        has_few_shards = Shape.read(one.shape).elements <= _WINDOWED_SHARDS * shard.elements
        is_large = self._size(one.shape, None) >= _WINDOWED_BYTES
        return is_large and has_few_shards and one.id not in self._readers.not_only_multiplied

    def _fusible(self, one: protos.Instruction, operands: list[Leaf]) -> Leaf:
        if one.opcode == "convert" and isinstance(narrow := operands[0], Fused) and narrow.has_product:
            # If a product must be stored for several readers, it is stored before it is widened.
            is_widened = self._size(one.shape, None) > self._size(narrow.instruction.shape, None)
            if is_widened and self._readers.count[one.id] > 1:
                self._stored(narrow)
        value = self._with_operands(one, operands)
        if not value.reads and not value.has_product:
            return value
        if one.id in self._readers.needed_whole:
            return self._stored(value)
        # Not every reader can be fused into a product's output. Element-wise work always can.
        if self._model.is_cautious and value.has_product and one.id in self._readers.read_across:
            return self._stored(value)
        counted = [array.owner for array in value.reads if array.owner.maker or self._model.is_cautious]
        saves_memory = sum(array.size for array in counted) > _NEGLIGIBLE * self._size(one.shape, one)
        # Each reader computes a fused value again, which is worth it only for cheap work on small inputs.
        if self._readers.count[one.id] > 1 and (value.has_product or saves_memory):
            return self._stored(value)
        # A slice of a sum over devices is one reduce-scatter, after which the whole array is gone.
        if one.opcode in ("slice", "dynamic-slice") and saves_memory:
            return self._stored(value)
        return value

    def _with_operands(self, one: protos.Instruction, operands: list[Leaf]) -> Fused:
        """Gives the instruction with all that is fused into it, which holds one matrix product at most."""
        value = Fused(one, has_product=one.opcode in opcodes.PRODUCTS)
        for operand in dict.fromkeys(operands):
            if isinstance(operand, Array) or operand.stored or (operand.has_product and value.has_product):
                value.reads[self._stored(operand)] = None
            else:
                value.reads.update(operand.reads)
                value.reads_across.update(operand.reads_across)
                value.has_product |= operand.has_product
        if one.opcode not in opcodes.ELEMENTWISE:
            value.reads_across.update(value.reads)
        return value

    def _stored(self, value: Leaf) -> Array:
        if isinstance(value, Array):
            return value
        if not value.stored:
            value.stored = self._array(value.instruction.shape, value.instruction)
            in_place = [array for array in value.reads if array not in value.reads_across]
            step = Step(list(value.reads), [value.stored], {value.stored: in_place}, can_repeat=True)
            self._steps.append(step)
        return value.stored

    def _reduction_or_update(self, one: protos.Instruction, operands: list[Leaf]) -> Value:
        updated = [self._stored(operands[0])] if one.opcode == "dynamic-update-slice" else []
        reads = list(self._with_operands(one, operands).reads)
        writes = self._results(one)
        step = Step(reads, writes, {writes[0]: updated}, is_update=bool(updated), can_repeat=not updated)
        return self._add(step, one)

    def _unfused(self, one: protos.Instruction, operands: Sequence[Leaf], on_host: bool = False) -> Value:
        """The instruction needs each of its operands in memory, as a kernel or a collective does."""
        reads, writes = [self._stored(operand) for operand in operands], self._results(one, on_host)
        step = Step(reads, writes, can_repeat=one.opcode in ("all-gather", "gather"))
        for result, operand in opcodes.updates(one).items():
            step.may_overwrite[writes[result]] = [reads[operand]]
            step.is_update = True
        return self._add(step, one)

    def _views(self, one: protos.Instruction, operands: list[Leaf]) -> Value:
        reads = [self._stored(operand) for operand in operands]
        views = [
            Array(Shape.read(shape), 0, one, read.on_host, read.owner)
            for shape, read in zip(shapes.leaves(one.shape), reads)
        ]
        return self._add(Step(reads, views), one)

    def _is_bitcast(self, reshape: protos.Instruction, operand: Array) -> bool:
        """A reshape that changes the innermost axis has to move the tiles."""
        return operand.shape.dims[-1:] == tuple(reshape.shape.dimensions[-1:])

    def _loop(self, one: protos.Instruction, operands: list[Leaf]) -> Value:
        body = self._called(one.called_computation_ids[0], operands)
        step = Step([], [], is_update=True)
        results = []
        for operand, parameter, result in zip(operands, body.parameters, body.results):
            if result.owner is parameter:
                step.reads.append(self._stored(operand))
                results.append(step.reads[-1])
                continue
            body.replaces[result.owner] = parameter
            results.append(Array(result.shape, 0 if result.on_host else parameter.size, one, result.on_host))
            step.writes.append(results[-1])
            # An array that the loop fills on the host never was on the device.
            if not (result.on_host and isinstance(operand, Fused)):
                step.reads.append(self._stored(operand))
                step.may_overwrite[results[-1]] = [step.reads[-1]]
        step.inner = liveness.peak(body)
        self._steps.append(step)
        return _nested(one.shape, iter(results))

    def _call(self, one: protos.Instruction, operands: list[Value]) -> Value:
        # A conditional's first operand chooses the branch, and each branch has one of the others.
        given = operands[1:] if one.opcode == "conditional" else [operands]
        bodies = [
            self._called(number, _leaves(own)) for number, own in zip(one.called_computation_ids, given)
        ]
        reads = [self._stored(leaf) for leaf in _leaves(operands)]
        places = [result.on_host for result in bodies[0].results]
        writes = [self._array(leaf, one, on_host) for leaf, on_host in zip(shapes.leaves(one.shape), places)]
        inner = max(map(liveness.peak, bodies), key=lambda peak: peak.size)
        return self._add(Step(reads, writes, inner=inner), one)

    def _called(self, number: int, operands: list[Leaf]) -> Body:
        on_host = [isinstance(operand, Array) and operand.on_host for operand in operands]
        return fuse(self._model.computations[number], on_host, self._model)

    def _add(self, step: Step, one: protos.Instruction) -> Value:
        self._steps.append(step)
        return _nested(one.shape, iter(step.writes))

    def _results(self, one: protos.Instruction, on_host: bool = False) -> list[Array]:
        return [self._array(leaf, one, on_host) for leaf in shapes.leaves(one.shape)]

    def _array(self, shape: protos.Shape, maker: protos.Instruction | None, on_host: bool = False) -> Array:
        return Array(Shape.read(shape), 0 if on_host else self._size(shape, maker), maker, on_host)

    def _size(self, shape: protos.Shape, maker: protos.Instruction | None) -> int:
        in_order = maker is not None and maker.id in self._readers.row_major
        return (padding.row_major if in_order else padding.compact)(Shape.read(shape), self._model.tile_rows)


def _leaves(value: Value) -> list[Leaf]:
    return [leaf for member in value for leaf in _leaves(member)] if isinstance(value, list) else [value]


def _nested(shape: protos.Shape, leaves: Iterator[Array]) -> Value:
    if shape.element_type == shapes.TUPLE:
        return [_nested(member, leaves) for member in shape.tuple_shapes]
    return next(leaves)
