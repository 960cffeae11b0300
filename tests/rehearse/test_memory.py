"""The model of a TPU's memory, on programs that are small enough to work out by hand."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smoke.virtual.memory import estimate, fusion, padding, schedule
from smoke.xla import protos, shapes
from smoke.xla.shapes import Shape

F32, BF16, S32, PRED = 11, 13, 4, 1
MIB = 2**20
SQUARE, HALF, SCALAR = Shape(F32, (512, 512)), Shape(BF16, (512, 512)), Shape(F32, ())
NUMBERS = itertools.count(1)


class Computation:
    def __init__(self):
        self.id, self.instructions, self.called = next(NUMBERS), [], []

    def __call__(self, opcode, shape, *operands, calls=(), **fields):
        self.called += calls
        if isinstance(shape, list):
            written = protos.Shape.of(
                element_type=shapes.TUPLE, tuple_shapes=[one.write(False) for one in shape]
            )
        else:
            written = shape.write(False)
        fields |= {"operand_ids": list(operands), "called_computation_ids": [one.id for one in calls]}
        self.instructions.append(
            protos.Instruction.of(opcode=opcode, shape=written, id=next(NUMBERS), **fields)
        )
        return self.instructions[-1].id

    def parameter(self, shape):
        taken = sum(one.opcode == "parameter" for one in self.instructions)
        return self("parameter", shape, parameter_number=taken)

    def written(self):
        own = protos.Computation.of(
            id=self.id, instructions=self.instructions, root_id=self.instructions[-1].id
        )
        return [*(inner for one in self.called for inner in one.written()), own]

    def range(self, aliases=None):
        module = protos.Module.of(computations=self.written(), entry_computation_id=self.id)
        return estimate.temporaries(module, [], aliases or {}, tile_rows=1)[0]

    def mebibytes(self, aliases=None):
        return round(self.range(aliases).best / MIB, 1)


# XLA printed these sizes on real chips: jax#7502, pytorch/xla#6674, #3041 and #1965, jax#7404, ColabFold#62.
@pytest.mark.parametrize(
    ("shape", "tile_rows", "mebibytes"),
    [
        (Shape(S32, (1, 2048, 128, 128, 4)), 2, 16384),
        (Shape(BF16, (2048, 128, 1, 2048)), 2, 4096),
        (Shape(F32, (29184, 1, 2560)), 2, 570),
        (Shape(S32, (12582912, 1)), 2, 6144),
        (Shape(F32, (2000, 5000)), 1, 39.06),
        (Shape(F32, (512, 245, 256)), 2, 124),
    ],
)
def test_padding_is_that_of_real_chips(shape, tile_rows, mebibytes):
    assert round(padding.row_major(shape, tile_rows) / MIB, 2) == mebibytes


@given(st.sampled_from([F32, BF16, PRED]), st.lists(st.integers(0, 300), max_size=4), st.sampled_from([1, 2]))
def test_the_compact_layout_is_the_best_order_of_the_axes(element, dims, tile_rows):
    shape = Shape(element, tuple(dims))
    orders = [padding.row_major(Shape(element, one), tile_rows) for one in itertools.permutations(dims)]
    assert padding.unpadded(shape) <= padding.compact(shape, tile_rows) == min(orders)


def test_a_mask_and_a_cast_are_never_stored_and_a_summed_product_may_be():
    add = Computation()
    x = add.parameter(HALF)
    mask = add("compare", Shape(PRED, SQUARE.dims), add("iota", SQUARE), add("iota", SQUARE))
    masked = add("select", SQUARE, mask, add("convert", SQUARE, x), add("iota", SQUARE))
    add("reduce", SCALAR, add("dot", SQUARE, masked, masked))
    assert add.mebibytes() == 0 and add.range().high >= MIB


def test_a_constant_is_certain():
    add = Computation()
    add("add", SQUARE, add.parameter(SQUARE), add("constant", SQUARE))
    assert add.range() == (MIB, MIB, MIB)


def chain(add, length):
    values = [add.parameter(SQUARE)]
    weight = add.parameter(SQUARE)
    for _ in range(length):
        values.append(add("dot", SQUARE, values[-1], weight))
    return values


def test_an_array_is_freed_after_its_last_reader():
    add = Computation()
    add("reduce", SCALAR, chain(add, 9)[-1])
    assert add.mebibytes() == 2


def test_what_the_backward_pass_reads_is_kept_and_only_the_bottom_of_the_range_recomputes_it():
    add = Computation()
    *saved, gradient = chain(add, 9)
    for value in reversed(saved[1:]):
        gradient = add("dot", SQUARE, gradient, value)
    add("reduce", SCALAR, gradient)
    low, best, high = add.range()
    assert round(best / MIB) == 10 and low < 0.8 * best and high > best


@pytest.mark.parametrize(("opcode", "mebibytes"), [("add", 0), ("dot", 1)])
def test_a_donated_array_is_overwritten_only_by_elementwise_work(opcode, mebibytes):
    add = Computation()
    x = add.parameter(SQUARE)
    add(opcode, SQUARE, x, x)
    assert (add.mebibytes({0: 0}), add.mebibytes()) == (mebibytes, 0)


@pytest.mark.parametrize(("offloads", "mebibytes"), [(False, 33), (True, 1)])
def test_a_loop_fills_its_stack_in_place_on_the_device_or_the_host(offloads, mebibytes):
    stack = Shape(F32, (32, 512, 512))
    body = Computation()
    state = body.parameter([SQUARE, stack])
    x, saved = (
        body("get-tuple-element", one, state, tuple_index=at) for at, one in enumerate([SQUARE, stack])
    )
    layer = body("custom-call", SQUARE, x, custom_call_target="tpu_custom_call")
    if offloads:
        layer = body("custom-call", SQUARE, layer, custom_call_target="MoveToHost")
    body("tuple", [SQUARE, stack], x, body("dynamic-update-slice", stack, saved, layer))
    add = Computation()
    start = add(
        "tuple", [SQUARE, stack], add.parameter(SQUARE), add("broadcast", stack, add("constant", SCALAR))
    )
    loop = add("while", [SQUARE, stack], start, calls=[body])
    add("reduce", SCALAR, add("get-tuple-element", stack, loop, tuple_index=1))
    assert add.mebibytes() == mebibytes


def test_a_sharded_weight_is_gathered_again_for_the_backward_pass():
    add, tall = Computation(), Shape(F32, (4096, 512))
    x = add.parameter(Shape(F32, (8, 512)))
    weights = [add("all-gather", tall, add.parameter(SQUARE)) for _ in range(6)]
    for weight in (*weights, *reversed(weights)):
        x = add("dot", Shape(F32, (8, 512)), x, weight)
    assert add.mebibytes() == 8


def test_the_top_of_the_range_has_the_padding_that_a_gather_may_force():
    add, indices = Computation(), Shape(S32, (2**18, 1))
    table = add.parameter(SQUARE)
    add("gather", Shape(F32, (2**18,)), table, add("convert", indices, add.parameter(Shape(F32, (2**18, 1)))))
    assert add.range().best == MIB and add.range().high >= 128 * MIB


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_any_program_is_scheduled_after_what_it_reads_and_gets_an_ordered_range(data):
    add = Computation()
    values = [add.parameter(SQUARE), add.parameter(SQUARE)]
    opcodes = [
        "add",
        "dot",
        "transpose",
        "all-reduce",
        "all-gather",
        "dynamic-update-slice",
        "scatter",
        "opt-barrier",
    ]
    for opcode in data.draw(st.lists(st.sampled_from(opcodes), min_size=1, max_size=25)):
        count = 2 if opcode in ("add", "dot", "dynamic-update-slice", "scatter") else 1
        values.append(add(opcode, SQUARE, *(data.draw(st.sampled_from(values)) for _ in range(count))))
    add("tuple", [SQUARE] * 2, values[-1], data.draw(st.sampled_from(values)))
    body = fusion.fuse(add.written()[-1], [], fusion.Model({}, 1, is_cautious=False))
    for order in schedule.orders(body):
        assert sorted(map(id, order)) == sorted(map(id, body.steps))
        written = set(body.parameters)
        for step in order:
            assert written >= set(step.reads)
            written.update(step.writes)
    low, best, high = add.range(data.draw(st.sampled_from([{}, {0: 0}, {0: 1, 1: 0}])))
    assert 0 <= low <= best <= high and best <= len(values) * MIB


def test_only_the_bottom_of_the_range_puts_temporaries_where_an_output_will_be():
    add = Computation()
    total = add("reduce", SCALAR, chain(add, 9)[-1])
    add("broadcast", Shape(F32, (8, 512, 512)), total)
    assert add.range().low < MIB / 100 and add.mebibytes() == 2
