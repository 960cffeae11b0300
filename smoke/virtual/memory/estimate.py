"""The temporary memory of a whole program, as a range."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...xla import protos
from ...xla.shapes import Shape
from . import fusion, liveness, padding
from .steps import Peak

# This margin covers what the model leaves out, such as gaps between arrays and the compiler's own copies.
# `nox -s memory` holds it against real chips' figures, and docs/rehearsal-accuracy.md has the result.
_MARGIN = 1.25


class Range(NamedTuple):
    low: int = 0
    best: int = 0
    high: int = 0


class Temporary(NamedTuple):
    """An array that is alive at a program's peak."""

    shape: Shape
    size: int
    #: The files and lines that led to it, from the inside out.
    frames: tuple[tuple[str, int], ...]


def temporaries(
    module: protos.Module, on_host: Sequence[bool], aliases: Mapping[int, int], tile_rows: int
) -> tuple[Range, list[Temporary]]:
    """`on_host` tells where each parameter lies, and `aliases` which parameter's memory an output takes."""
    computations = {one.id: one for one in module.computations}
    likely = _peak(module, on_host, aliases, fusion.Model(computations, tile_rows, is_cautious=False))
    cautious = _peak(module, on_host, aliases, fusion.Model(computations, tile_rows, is_cautious=True))
    # A real compiler seldom finds the best order, and typically keeps one large array for too long.
    best = likely.size + likely.just_missed
    high = int(_MARGIN * max(likely.size, cautious.size)) + max(likely.just_missed, cautious.just_missed)
    # A program's constants are loaded with it.
    instructions = (one for computation in module.computations for one in computation.instructions)
    constants = sum(
        padding.unpadded(Shape.read(one.shape)) for one in instructions if one.opcode == "constant"
    )
    found = Range(*(constants + size for size in (likely.least, best, high)))
    arrays = [
        Temporary(array.shape, array.size, tuple(_frames(array.maker.metadata, module.stack_frame_index)))
        for array in likely.arrays
        if array.maker and array.size * 10_000 > likely.size
    ]
    return found, arrays


def _peak(
    module: protos.Module, on_host: Sequence[bool], aliases: Mapping[int, int], model: fusion.Model
) -> Peak:
    body = fusion.fuse(module.entry, on_host, model)
    for output, parameter in aliases.items():
        body.replaces[body.results[output].owner] = body.parameters[parameter]
    return liveness.peak(body)


def _frames(metadata: protos.OpMetadata, index: protos.StackFrameIndex) -> Iterator[tuple[str, int]]:
    number = metadata.stack_frame_id if index.stack_frames else 0
    if not number and metadata.source_file:
        yield metadata.source_file, metadata.source_line
    while 0 < number <= len(index.stack_frames):
        frame = index.stack_frames[number - 1]
        location = index.file_locations[frame.file_location_id - 1]
        yield index.file_names[location.file_name_id - 1], location.line
        # A frame is listed after its parent, which also ends the walk in a damaged table.
        number = frame.parent_frame_id if frame.parent_frame_id < number else 0
