"""What the compiler's helper process does with each request."""

from __future__ import annotations

import importlib

from ..helpers import Parent
from .program import Program, Refusal, Source


def answer(source: Source, parent: Parent) -> Program | Refusal:
    compiler = importlib.import_module(f"{__package__}.{parent.stage.compiler}")
    found: Program | Refusal = compiler.compile_program(source, parent.stage)
    return found
