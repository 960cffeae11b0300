"""Arrays' types and shardings."""

from __future__ import annotations

import math
from typing import NamedTuple

from . import protos


class Element(NamedTuple):
    numpy: str
    mlir: str
    bits: int
    #: Its number in XLA's PrimitiveType.
    xla: int


TOKEN = 23
#: By their numbers in PJRT_Buffer_Type.
ELEMENTS = {
    1: Element("bool", "i1", 8, 1),
    2: Element("int8", "i8", 8, 2),
    3: Element("int16", "i16", 16, 3),
    4: Element("int32", "i32", 32, 4),
    5: Element("int64", "i64", 64, 5),
    6: Element("uint8", "ui8", 8, 6),
    7: Element("uint16", "ui16", 16, 7),
    8: Element("uint32", "ui32", 32, 8),
    9: Element("uint64", "ui64", 64, 9),
    10: Element("float16", "f16", 16, 10),
    11: Element("float32", "f32", 32, 11),
    12: Element("float64", "f64", 64, 12),
    13: Element("bfloat16", "bf16", 16, 16),
    14: Element("complex64", "complex<f32>", 64, 15),
    15: Element("complex128", "complex<f64>", 128, 18),
    16: Element("float8_e5m2", "f8E5M2", 8, 19),
    17: Element("float8_e4m3fn", "f8E4M3FN", 8, 20),
    18: Element("float8_e4m3b11fnuz", "f8E4M3B11FNUZ", 8, 23),
    19: Element("float8_e5m2fnuz", "f8E5M2FNUZ", 8, 24),
    20: Element("float8_e4m3fnuz", "f8E4M3FNUZ", 8, 25),
    21: Element("int4", "i4", 4, 21),
    22: Element("uint4", "ui4", 4, 22),
    TOKEN: Element("token", "", 0, 17),
    24: Element("int2", "i2", 2, 26),
    25: Element("uint2", "ui2", 2, 27),
    26: Element("float8_e4m3", "f8E4M3", 8, 28),
    27: Element("float8_e3m4", "f8E3M4", 8, 29),
    28: Element("float8_e8m0fnu", "f8E8M0FNU", 8, 33),
    29: Element("float4_e2m1fn", "f4E2M1FN", 4, 32),
    30: Element("int1", "i1", 1, 30),
    31: Element("uint1", "ui1", 1, 31),
    32: Element("float6_e2m3fn", "f6E2M3FN", 6, 36),
    33: Element("float6_e3m2fn", "f6E3M2FN", 6, 35),
}
#: In XLA's PrimitiveType.
TUPLE = 13
#: In OpSharding's `type`.
TUPLE_SHARDING, _TILED = 2, 3
#: In a layout's `memory_space`.
HOST_SPACE = 5
_BY_XLA_TYPE = {element.xla: number for number, element in ELEMENTS.items()}
# Where two types are spelled alike, the first is meant.
BY_MLIR_TYPE = {element.mlir: number for number, element in reversed(ELEMENTS.items())}


class Shape(NamedTuple):
    #: A key of ELEMENTS.
    element: int
    dims: tuple[int, ...]

    @classmethod
    def read(cls, shape: protos.Shape) -> Shape:
        """An opaque value counts as a token, since neither takes memory."""
        return cls(_BY_XLA_TYPE.get(shape.element_type, TOKEN), tuple(shape.dimensions))

    def write(self, on_host: bool) -> protos.Shape:
        """Gives the shape with a row-major layout."""
        kind = ELEMENTS[self.element].xla
        if self.element == TOKEN:
            return protos.Shape.of(element_type=kind)
        order = list(reversed(range(len(self.dims))))
        layout = protos.Layout.of(minor_to_major=order, memory_space=HOST_SPACE if on_host else 0)
        return protos.Shape.of(element_type=kind, dimensions=list(self.dims), layout=layout)

    @property
    def elements(self) -> int:
        return math.prod(self.dims)

    @property
    def item_bytes(self) -> int:
        """On the host, a type of less than 8 bits takes a whole byte."""
        return math.ceil(ELEMENTS[self.element].bits / 8)

    @property
    def host_bytes(self) -> int:
        return self.elements * self.item_bytes

    def __str__(self) -> str:
        return f"{ELEMENTS[self.element].numpy}[{','.join(map(str, self.dims))}]"


def whole(piece: Shape, sharding: protos.OpSharding) -> Shape:
    """Gives the array of which each device has such a piece."""
    if sharding.type != _TILED:
        return piece
    # An axis beyond the array's own counts the copies of each piece.
    counts = sharding.tile_assignment_dimensions
    return Shape(piece.element, tuple(side * count for side, count in zip(piece.dims, counts)))


def leaves(shape: protos.Shape) -> list[protos.Shape]:
    """The arrays in a shape, which may be a tuple."""
    if shape.element_type != TUPLE:
        return [shape]
    return [leaf for member in shape.tuple_shapes for leaf in leaves(member)]


def sharding_leaves(sharding: protos.OpSharding) -> list[protos.OpSharding]:
    return sharding.tuple_shardings if sharding.type == TUPLE_SHARDING else [sharding]
