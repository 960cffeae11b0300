"""What crosses between C and Python: handles, memory that must stay, and the functions of native.c."""

from __future__ import annotations

import ctypes
import itertools
import mmap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from ...xla import abi
from ..stage import LIBRARY

WORD = ctypes.c_uint64
#: The objects that C knows only by their handles.
objects: dict[int, Any] = {}
_handles = itertools.count(0x1000, 8)
_libc = ctypes.CDLL(None)
_library = ctypes.CDLL(str(LIBRARY))
#: A function that does nothing and returns no error, and one that destroys any of our objects.
NOTHING = ctypes.cast(_library.tpuenv_nothing, ctypes.c_void_p).value or 0
DESTROY = ctypes.cast(_library.tpuenv_destroy, ctypes.c_void_p).value or 0
_ring = (WORD * ctypes.c_uint32.in_dll(_library, "tpuenv_ring_slots").value).in_dll(_library, "tpuenv_ring")
_next_slot = 0
# These are the types of a PJRT_NamedValue.
_INT64, _INT64_LIST, _FLOAT = 1, 2, 3


def handle(thing: object) -> int:
    number = next(_handles)
    objects[number] = thing
    return number


def instance(thing: object, table: int) -> int:
    """Gives a handle that points at a table of functions, as C expects of an error or a memory."""
    address = ctypes.addressof(forever(WORD(table)))
    objects[address] = thing
    return address


def destroyed() -> Iterator[Any]:
    """Forgets the objects that C has destroyed since the last call, and gives them."""
    global _next_slot
    while number := _ring[_next_slot]:
        _ring[_next_slot] = 0
        _next_slot = (_next_slot + 1) % len(_ring)
        yield objects.pop(number, None)


def forever(thing: Any) -> Any:
    """Keeps a ctypes object alive past the interpreter's end, when a framework may still use it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


@cache
def array(values: tuple[int, ...], kind: Any = WORD) -> int:
    """The address of a constant array."""
    return ctypes.addressof(forever((kind * (len(values) + 1))(*values)))


@cache
def text(value: str | bytes) -> tuple[int, int]:
    """The address and the size of a constant string."""
    data = value.encode() if isinstance(value, str) else value
    return ctypes.addressof(forever(ctypes.create_string_buffer(data))), len(data)


def answer_with_bytes(call: Any, data: bytes) -> None:
    """Answers a call whose result has an owner to free it. Ours is constant, so nothing is freed."""
    call.text, call.text_size = text(data)
    call.owner, call.deleter = 0, NOTHING


def named_values(values: Mapping[str, int | float | tuple[int, ...]]) -> tuple[int, int]:
    """The address and the length of a constant array of PJRT_NamedValue."""
    items = []
    for name, value in values.items():
        item = abi.struct("NamedValue")(value_size=1)
        item.struct_size = ctypes.sizeof(item)
        item.name, item.name_size = text(name)
        if isinstance(value, tuple):
            item.type, item.value, item.value_size = _INT64_LIST, array(value), len(value)
        elif isinstance(value, float):
            item.type, item.value = _FLOAT, int.from_bytes(bytes(ctypes.c_float(value)), "little")
        else:
            item.type, item.value = _INT64, value
        items.append(bytes(item))
    return text(b"".join(items))[0], len(items)


def read(address: int, count: int, kind: Any = WORD) -> list[Any]:
    return list((kind * count).from_address(address)) if count else []


def write(address: int, values: Sequence[int], kind: Any = WORD) -> None:
    if values:
        (kind * len(values)).from_address(address)[:] = values


def address_of(callback: Any) -> int:
    return ctypes.cast(forever(callback), ctypes.c_void_p).value or 0


def clear(address: int, size: int) -> None:
    """Fills memory with zeros. Its whole pages go back to the system, so that gigabytes cost nothing."""
    first = -(-address // mmap.PAGESIZE) * mmap.PAGESIZE
    end = (address + size) // mmap.PAGESIZE * mmap.PAGESIZE
    if end - first < 1 << 20 or _libc.madvise(WORD(first), WORD(end - first), mmap.MADV_DONTNEED):
        ctypes.memset(address, 0, size)
    else:
        ctypes.memset(address, 0, first - address)
        ctypes.memset(end, 0, address + size - end)
