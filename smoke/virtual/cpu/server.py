"""What the helper process that computes values does with each request."""

from __future__ import annotations

from typing import Any

from ..helpers import Parent
from .computation import Computation
from .messages import Job

_computations: dict[str, Computation] = {}


def answer(request: tuple[Any, ...], parent: Parent) -> Any:
    """A job is sent once, and is then named by its digest. With no inputs, its plan is wanted."""
    job, *inputs = request
    if isinstance(job, Job):
        _computations[job.digest] = Computation(job, parent)
        job = job.digest
    return _computations[job].run(*inputs) if inputs else _computations[job].plan
