"""Cutting a program down to what can be computed: all that depends on no large array and no TPU kernel.

So a step's counter and key stay right, though its loss can't be had.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from jaxlib.mlir import ir

from ..memory.opcodes import KERNEL
from . import mlir

_ONLY_ON_A_TPU = ("stablehlo.infeed", "stablehlo.outfeed")
# These say where an array lies on a TPU or whose memory it takes, and would only mislead the CPU.
_DROPPED_ATTRIBUTES = ("mhlo.layout_mode", "mhlo.memory_kind", "tf.aliasing_output", "jax.buffer_donor")
_KEEPING_TRUTH = (
    "reduce",
    "and",
    "or",
    "reshape",
    "broadcast_in_dim",
    "concatenate",
    "convert",
    "custom_call",
)


class Slice:
    def __init__(self, module: Any, most_elements: int, forbidden: Collection[str]) -> None:
        functions = [one for one in mlir.operations(module.body) if one.name == "func.func"]
        self._functions = {function.attributes["sym_name"].value: function for function in functions}
        self._most_elements, self._forbidden = most_elements, {*_ONLY_ON_A_TPU, *forbidden}
        self._small_functions: dict[str, bool] = {}
        self.main = self._functions["main"]
        self.body = self.main.regions[0].blocks[0]
        #: For each value that can be computed, the parameters that it depends on, one bit for each.
        self._needs: dict[Any, int] = {}
        #: For a truth value that can't, whether it is true in a healthy run.
        self._truth: dict[Any, bool] = {}

    def analyse(self) -> None:
        *self._steps, self._return = mlir.operations(self.body)
        for number, parameter in enumerate(self.body.arguments):
            if mlir.is_token(parameter):
                token = mlir.new_token(mlir.operations(self.body)[0])
                parameter.replace_all_uses_with(token)
                self._needs[token] = 0
            elif self._is_small(parameter):
                self._needs[parameter] = 1 << number
        #: The steps that can be computed, each with the values that it takes.
        self._computable: dict[Any, list[Any]] = {}
        for step in self._steps:
            if all(value in self._needs for value in step.operands) and self._can_run(step):
                taken = self._taken_by(step)
                if all(value in self._needs for value in taken):
                    self._computable[step] = taken
                    self._needs.update(dict.fromkeys(step.results, self._union(taken)))
                    continue
            self._guess_truth(step)

    def outputs(self) -> dict[int, frozenset[int]]:
        """The outputs that can be computed, each with the parameters that it depends on."""
        return {
            number: frozenset(_bits(self._needs[value]))
            for number, value in enumerate(self._return.operands)
            if value in self._needs and not mlir.is_token(value)
        }

    def likely_true(self) -> frozenset[int]:
        return frozenset(
            number for number, value in enumerate(self._return.operands) if self._truth.get(value)
        )

    def calls(self, computable: bool) -> list[Any]:
        """The calls of Python that are outside every loop and branch."""
        found = [step for step in self._steps if mlir.callback_index(step) is not None]
        return [step for step in found if (step in self._computable) == computable]

    def cut(self, outputs: list[int]) -> list[int]:
        """Leaves these outputs and the calls of Python that can be made. Gives the parameters left."""
        returned = [self._return.operands[number] for number in outputs]
        self._return.erase()
        ir.Operation.create("func.return", [], returned, ip=ir.InsertionPoint(self.body))
        wanted = set(returned)
        for step in reversed(self._steps):
            is_used = any(value in wanted for value in step.results)
            if step in self._computable and (is_used or self._calls_python(step)):
                wanted.update(self._computable[step])
            else:
                step.erase()
        parameters = [number for number, parameter in enumerate(self.body.arguments) if parameter in wanted]
        for number in reversed(range(len(self.body.arguments))):
            if self.body.arguments[number] not in wanted:
                self.body.erase_argument(number)
        kind = ir.FunctionType.get([one.type for one in self.body.arguments], [one.type for one in returned])
        self.main.attributes["function_type"] = ir.TypeAttr.get(kind)
        self._keep_attributes("arg_attrs", parameters)
        self._keep_attributes("res_attrs", outputs)
        return parameters

    def _keep_attributes(self, name: str, numbers: list[int]) -> None:
        if name in self.main.attributes:
            tables = [self.main.attributes[name][number] for number in numbers]
            kept = [
                ir.DictAttr.get(
                    {item.name: item.attr for item in table if item.name not in _DROPPED_ATTRIBUTES}
                )
                for table in tables
            ]
            self.main.attributes[name] = ir.ArrayAttr.get(kept)

    def _union(self, values: list[Any]) -> int:
        bits = 0
        for value in values:
            bits |= self._needs[value]
        return bits

    def _is_small(self, value: Any) -> bool:
        kind = value.type
        return not isinstance(kind, ir.RankedTensorType) or math.prod(kind.shape) <= self._most_elements

    def _within(self, operation: Any) -> list[Any]:
        """The operation, and all that are inside it."""
        return [operation, *(inner for block in mlir.blocks(operation) for inner in mlir.operations(block))]

    def _can_run(self, operation: Any) -> bool:
        for one in self._within(operation):
            if one.name in self._forbidden or not all(map(self._is_small, one.results)):
                return False
            if one.name == "stablehlo.custom_call" and one.attributes["call_target_name"].value == KERNEL:
                return False
            if one.name == "func.call":
                callee = one.attributes["callee"].value
                if callee not in self._small_functions:
                    self._small_functions[callee] = self._can_run(self._functions[callee])
                if not self._small_functions[callee]:
                    return False
        return True

    def _calls_python(self, operation: Any) -> bool:
        for one in self._within(operation):
            if mlir.callback_index(one) is not None:
                return True
            if one.name == "func.call" and self._calls_python(
                self._functions[one.attributes["callee"].value]
            ):
                return True
        return False

    def _taken_by(self, step: Any) -> list[Any]:
        """A loop or a branch also takes the outer values that its blocks use."""
        _, *inside = self._within(step)
        own = {value for block in mlir.blocks(step) for value in block.arguments}
        own.update(value for one in inside for value in one.results)
        return [value for one in (step, *inside) for value in one.operands if value not in own]

    def _guess_truth(self, step: Any) -> None:
        name = step.name.removeprefix("stablehlo.")
        guesses = [self._truth[value] for value in step.operands if value in self._truth]
        if name == "is_finite":
            self._truth[step.result] = True
        elif name == "not" and step.result.type.element_type == ir.IntegerType.get_signless(1):
            self._truth[step.result] = not any(guesses)
        elif name in _KEEPING_TRUTH and guesses:
            self._truth.update(dict.fromkeys(step.results, guesses[0]))


def _bits(number: int) -> list[int]:
    return [place for place, digit in enumerate(reversed(bin(number))) if digit == "1"]
