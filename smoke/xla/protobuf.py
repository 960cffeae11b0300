"""The protocol buffer wire format. An image need not hold the `protobuf` package or XLA's schemas."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")
M = TypeVar("M", bound="Message")
_VARINT, _BYTES = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class Message:
    """A subclass names the fields that we use. Each is decoded when it is first read."""

    def __init__(self, data: bytes = b"") -> None:
        self.data = data
        self.values: dict[int, list[Any]] = {}
        for number, value in fields(data):
            self.values.setdefault(number, []).append(value)

    @classmethod
    def of(cls: type[M], **named: Any) -> M:
        """Writes a message. A repeated field takes a list."""
        written = []
        for name, value in named.items():
            for item in value if isinstance(value, list) else [value]:
                written.append(field(vars(cls)[name].number, item))
        return cls(b"".join(written))


class Field(Generic[T]):
    def __init__(self, number: int, decode: Callable[[list[Any]], T]) -> None:
        self.number, self._decode = number, decode

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, message: Message, owner: type) -> T:
        value = vars(message)[self._name] = self._decode(message.values.get(self.number, []))
        return value


def integer(number: int) -> Field[int]:
    return Field(number, lambda values: values[-1] if values else 0)


def integers(number: int) -> Field[list[int]]:
    return Field(number, _unpacked)


def text(number: int) -> Field[str]:
    return Field(number, lambda values: b"".join(values).decode(errors="replace"))


def texts(number: int) -> Field[list[str]]:
    return Field(number, lambda values: [value.decode(errors="replace") for value in values])


def message(number: int, kind: Callable[[bytes], M]) -> Field[M]:
    """A message that is left out reads as an empty one."""
    return Field(number, lambda values: kind(b"".join(values)))


def messages(number: int, kind: Callable[[bytes], M]) -> Field[list[M]]:
    return Field(number, lambda values: [kind(value) for value in values])


def varint(value: int) -> bytes:
    # A negative int64 travels as its two's complement.
    value %= 2**64
    groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def field(number: int, value: int | bytes | str | Message) -> bytes:
    if isinstance(value, int):
        return varint(number << 3 | _VARINT) + varint(value)
    if isinstance(value, Message):
        value = value.data
    elif isinstance(value, str):
        value = value.encode()
    return varint(number << 3 | _BYTES) + varint(len(value)) + value


def _unpacked(values: list[int | bytes]) -> list[int]:
    """A writer may pack the integers of a repeated field into one string."""
    found = []
    for value in values:
        if isinstance(value, int):
            found.append(value)
            continue
        at = 0
        while at < len(value):
            item, at = _read_varint(value, at)
            found.append(item)
    return found


def fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Each field's number and value, in order. Fixed-width values come as unsigned integers."""
    at = 0
    while at < len(message):
        key, at = _read_varint(message, at)
        number, kind = key >> 3, key & 7
        if kind == _VARINT:
            value, at = _read_varint(message, at)
            yield number, value
            continue
        if kind == _BYTES:
            size, at = _read_varint(message, at)
        elif kind in _FIXED_WIDTHS:
            size = _FIXED_WIDTHS[kind]
        else:
            raise ValueError(f"field {number} has the unknown wire type {kind}")
        if at + size > len(message):
            raise ValueError(f"field {number} runs past the end of the message")
        raw, at = message[at : at + size], at + size
        yield number, raw if kind == _BYTES else int.from_bytes(raw, "little")


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    # Nearly all of a program's integers are one byte long, and a program can have millions.
    if at < len(message) and message[at] < 0x80:
        return message[at], at + 1
    value = 0
    for index, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("an integer in the message does not end")
