"""What a computation's instructions ask of their operands."""

from __future__ import annotations

from collections import Counter

from ...xla import protos
from . import opcodes


class Readers:
    """Each set holds the ids of instructions, by the kind of reader that they have."""

    def __init__(self, computation: protos.Computation, is_cautious: bool) -> None:
        self.count: Counter[int] = Counter()
        #: A reader fuses nothing, so the value is stored, and the other readers read that.
        self.needed_whole = {computation.root_id}
        #: A reader isn't element-wise.
        self.read_across: set[int] = set()
        #: A reader is no product, nor a change of shape on the way to one.
        self.not_only_multiplied = {computation.root_id}
        #: The value has its axes in order, whatever padding that takes.
        self.row_major: set[int] = set()
        # Backwards, an instruction's readers are known before it is looked at.
        for one in reversed(computation.instructions):
            self.count.update(set(one.operand_ids))
            # A loop stores an operand itself, unless it fills that on the host.
            if not opcodes.fuses_operands(one) and one.opcode != "while":
                self.needed_whole.update(one.operand_ids)
            if one.opcode not in opcodes.ELEMENTWISE:
                self.read_across.update(one.operand_ids)
            leads_to_product = (
                one.opcode in ("reshape", "transpose") and one.id not in self.not_only_multiplied
            )
            if not (one.opcode in opcodes.PRODUCTS or leads_to_product):
                self.not_only_multiplied.update(one.operand_ids)
            if opcodes.needs_order(one, is_cautious):
                self.row_major.update([one.id, *one.operand_ids])
