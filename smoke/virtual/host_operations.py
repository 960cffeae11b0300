"""torch_xla silently runs on the host what it can't lower for a TPU, and only counts it."""

from __future__ import annotations

import sys

from . import journal

# `.item()` is counted too, and is meant to reach the host.
_noted = {"aten::_local_scalar_dense"}


def note(notes: journal.Writer, line: str) -> None:
    native = getattr(sys.modules.get("torch_xla"), "_XLAC", None)
    for name in native._xla_counter_names() if native else ():
        if name.startswith("aten::") and name not in _noted:
            _noted.add(name)
            notes.note("host-operation", name=name, line=line)
