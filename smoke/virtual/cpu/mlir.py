"""Small things that the rewriting of a StableHLO module needs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import ml_dtypes  # noqa: F401
import numpy as np
from jaxlib.mlir import ir

from ...xla.shapes import BY_MLIR_TYPE, ELEMENTS, Shape


def operations(block: Any) -> list[Any]:
    return [view.operation for view in block.operations]


def main_function(module: Any) -> Any:
    functions = [one for one in operations(module.body) if one.name == "func.func"]
    return next(one for one in functions if one.attributes["sym_name"].value == "main")


def blocks(operation: Any) -> Iterator[Any]:
    """Every block inside an operation, at any depth."""
    for region in operation.regions:
        for block in region.blocks:
            yield block
            for inner in operations(block):
                yield from blocks(inner)


def custom_calls(module: Any, target: str) -> list[Any]:
    everything = [one for block in blocks(module.operation) for one in operations(block)]
    calls = [one for one in everything if one.name == "stablehlo.custom_call"]
    return [one for one in calls if one.attributes["call_target_name"].value == target]


def placements(module: Any) -> list[Any]:
    """The calls by which jax moves an array to the host's memory, or back."""
    return custom_calls(module, "annotate_device_placement")


def is_token(value: Any) -> bool:
    return not isinstance(value.type, ir.RankedTensorType) and str(value.type) == "!stablehlo.token"


def shape_of(value: Any) -> Shape:
    return Shape(BY_MLIR_TYPE[str(value.type.element_type)], tuple(value.type.shape))


def to_array(data: bytes, shape: Shape) -> Any:
    # NumPy knows the small floats and integers by name once ml_dtypes is imported.
    return np.frombuffer(data, ELEMENTS[shape.element].numpy).reshape(shape.dims)


def call_python(index: int, operands: list[Any], results: list[Any], before: Any) -> Any:
    """Inserts a call of the executable's host callback with this index, as jax writes one for the CPU."""

    def layouts(types: list[Any]) -> Any:
        ranks = [kind.rank if isinstance(kind, ir.RankedTensorType) else 0 for kind in types]
        orders = [np.arange(rank, dtype=np.int64)[::-1].copy() for rank in ranks]
        return ir.ArrayAttr.get([ir.DenseIntElementsAttr.get(one, type=ir.IndexType.get()) for one in orders])

    attributes = {
        "call_target_name": ir.StringAttr.get("xla_ffi_python_cpu_callback"),
        "has_side_effect": ir.BoolAttr.get(True),
        "backend_config": ir.StringAttr.get(""),
        "mhlo.backend_config": ir.Attribute.parse(f"{{index = {index} : ui64}}"),
        "operand_layouts": layouts([operand.type for operand in operands]),
        "result_layouts": layouts(results),
    }
    made = ir.Operation.create(
        "stablehlo.custom_call", results, operands, attributes, ip=ir.InsertionPoint(before)
    )
    return made.operation


def callback_index(operation: Any) -> int | None:
    """The index that `call_python` gave to this operation, if it made it."""
    if operation.name != "stablehlo.custom_call":
        return None
    if operation.attributes["call_target_name"].value != "xla_ffi_python_cpu_callback":
        return None
    return int(operation.attributes["mhlo.backend_config"]["index"].value)


def new_token(before: Any) -> Any:
    token = ir.Type.parse("!stablehlo.token")
    return ir.Operation.create("stablehlo.create_token", [token], ip=ir.InsertionPoint(before)).result
