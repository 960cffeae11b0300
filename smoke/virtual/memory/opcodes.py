"""How a TPU's compiler treats each kind of instruction."""

from __future__ import annotations

from ...xla import protos, shapes

KERNEL = "tpu_custom_call"
TO_HOST, TO_DEVICE = "MoveToHost", "MoveToDevice"
_ELEMENTWISE = """
abs acos acosh add and asin asinh atan2 atanh bitcast-convert cbrt ceil clamp compare complex convert copy
cosh cosine count-leading-zeros divide erf exponential exponential-minus-one floor imag is-finite log
log-plus-one logistic maximum minimum multiply negate not or popcnt power real reduce-precision remainder
round-nearest-afz round-nearest-even rsqrt select shift-left shift-right-arithmetic shift-right-logical sign
sine sinh sqrt subtract tan tanh xor
"""
ELEMENTWISE = set(_ELEMENTWISE.split())
PRODUCTS = {"dot", "convolution"}
_MOVES = {"broadcast", "concatenate", "dynamic-slice", "pad", "reshape", "reverse", "slice", "transpose"}
#: The result of these stays in the host's memory if an operand lies there.
KEEP_PLACE = {*_MOVES, "copy", "dynamic-update-slice"}
_FUSIBLE = {*ELEMENTWISE, *PRODUCTS, *_MOVES, "constant", "iota"}


def is_fusible(one: protos.Instruction) -> bool:
    """Says whether its readers can compute it themselves."""
    if one.shape.element_type == shapes.TUPLE:
        return False
    # An array that is only allocated has no content to store.
    return one.opcode in _FUSIBLE or one.custom_call_target == "AllocateBuffer"


def fuses_operands(one: protos.Instruction) -> bool:
    return is_fusible(one) or one.opcode in ("reduce", "reduce-window", "dynamic-update-slice")


def updates(one: protos.Instruction) -> dict[int, int]:
    """For each of its results that can take an operand's memory, gives the number of that operand."""
    if one.opcode in ("all-reduce", "scatter", "sort"):
        return {number: number for number in range(len(shapes.leaves(one.shape)))}
    return {
        (alias.output_shape_index or [0])[0]: alias.operand_index for alias in one.output_operand_aliasing
    }


def needs_order(one: protos.Instruction, is_cautious: bool) -> bool:
    """Says whether its arrays must be row-major. A kernel's always are, and the others' can be."""
    return one.custom_call_target == KERNEL or (is_cautious and one.opcode in ("gather", "scatter", "sort"))
