"""The bytes that an array takes on a TPU, which stores its two innermost axes in whole tiles."""

from __future__ import annotations

import itertools
from functools import cache

from ...xla.shapes import ELEMENTS, Shape

_LANES, _ROWS, _WORD_BITS = 128, 8, 32


@cache
def row_major(shape: Shape, tile_rows: int) -> int:
    """`tile_rows` is that of the chip's generation."""
    if len(shape.dims) < 2:
        return _vector(shape)
    return _tiled(shape, shape.dims[-2], shape.dims[-1], tile_rows)


@cache
def compact(shape: Shape, tile_rows: int) -> int:
    """Where it has the choice, the compiler puts those two axes innermost that waste the least."""
    if len(shape.dims) < 2:
        return _vector(shape)
    return min(_tiled(shape, rows, lanes, tile_rows) for rows, lanes in itertools.permutations(shape.dims, 2))


def unpadded(shape: Shape) -> int:
    return shape.elements * ELEMENTS[shape.element].bits // 8


def _vector(shape: Shape) -> int:
    """A short vector takes whole rows of a tile, and a long one whole tiles."""
    row_bytes = _LANES * _WORD_BITS // 8
    if shape.elements <= _LANES * _ROWS:
        return _round_up(unpadded(shape), row_bytes)
    return unpadded(shape._replace(dims=(_round_up(shape.elements, _LANES * _ROWS),)))


def _tiled(shape: Shape, rows: int, lanes: int, tile_rows: int) -> int:
    if not shape.elements:
        return 0
    bits = ELEMENTS[shape.element].bits
    # Narrow numbers are packed into words, from neighbouring rows.
    tile = tile_rows * max(1, _WORD_BITS // bits)
    while tile < min(rows, _ROWS):
        tile *= 2
    outer = shape.elements // (rows * lanes)
    return outer * _round_up(rows, tile) * _round_up(lanes, _LANES) * bits // 8


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step
