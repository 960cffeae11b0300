from hypothesis import given
from hypothesis import strategies as st

from smoke.xla import protos, shapes
from smoke.xla.protobuf import field, varint
from smoke.xla.shapes import ELEMENTS, TOKEN, Shape

SHAPES = st.builds(
    Shape,
    st.sampled_from(sorted(set(ELEMENTS) - {TOKEN})),
    st.lists(st.integers(0, 2**40), max_size=4).map(tuple),
)


def tuple_of(*members):
    return protos.Shape.of(element_type=shapes.TUPLE, tuple_shapes=list(members))


@given(SHAPES, SHAPES, st.booleans())
def test_shapes_read_back_from_inside_tuples(first, second, on_host):
    written = tuple_of(first.write(on_host), tuple_of(tuple_of(), second.write(False)))
    leaves = shapes.leaves(protos.Shape(written.data))
    assert [Shape.read(leaf) for leaf in leaves] == [first, second]
    assert [leaf.layout.memory_space == shapes.HOST_SPACE for leaf in leaves] == [on_host, False]


@given(st.lists(st.integers(0, 2**63)))
def test_packed_integers_read_as_repeated_ones_do(numbers):
    packed = field(3, b"".join(map(varint, numbers)))
    assert protos.Shape(packed).dimensions == protos.Shape.of(dimensions=numbers).dimensions == numbers


def test_a_last_axis_of_a_sharding_counts_copies():
    piece = Shape(11, (2, 5))
    assert shapes.whole(piece, protos.OpSharding.of(type=3, tile_assignment_dimensions=[4, 1, 2])).dims == (
        8,
        5,
    )
    assert shapes.whole(piece, protos.OpSharding()) == piece
