"""Enough of the Itanium C++ mangling to recognise a symbol: its qualified name, without its types."""

from __future__ import annotations

import re

_START = re.compile(r"_Z(T[VIS])?(N[rVK]*[RO]?)?(St)?")
_LENGTH = re.compile(r"(B?)(\d{1,4})")
_SPECIAL = {"TV": "vtable for ", "TI": "typeinfo for ", "TS": "typeinfo name for "}


def readable(symbol: str) -> str:
    """Demangles a symbol. One that isn't C++, or is too complex for this reader, is given unchanged."""
    start = _START.match(symbol)
    if not start:
        return symbol
    special, nested, in_std = start.groups()
    parts: list[str] = []
    position = start.end()
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[2])
        name = symbol[length.end() : position]
        if length[1] and parts:
            parts[-1] += f"[abi:{name}]"
        elif nested or not parts:
            parts.append(name)
        else:
            break
    rest = symbol[position:]
    if not parts or position > len(symbol):
        return symbol
    if nested and re.match(r"[CD]\d", rest):
        # A constructor (C) or a destructor (D) is named after its class.
        parts.append(f"~{parts[-1]}" if rest.startswith("D") else parts[-1])
    elif nested and not rest.startswith("E"):
        # A template's arguments or an operator follow, and half a name would mislead.
        return symbol
    if in_std:
        parts.insert(0, "std")
    return _SPECIAL.get(special, "") + "::".join(parts)
