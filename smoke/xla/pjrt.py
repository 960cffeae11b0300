"""As much of the PJRT C API (xla/pjrt/c/pjrt_c_api.h) as it takes to compile without a device.

`GetPjrtApi` returns a table of functions. Each takes one struct, which starts with its own size and a
pointer to extensions, and returns an error or null. Tables and structs only ever grow at the end. No
client is created here, and only a client opens a chip.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any, NoReturn

from .abi import CODES, FUNCTIONS

MEMORY_PARTS = ("generated_code", "argument", "output", "alias", "temp")
_CODE_NAMES = {code: name for name, code in CODES.items()}
_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)
_STRING, _INT64_LIST = 0, 2
# Later releases add outputs to a struct, and some insist on space for them.
_SPARE_WORDS = 32


class PjrtError(RuntimeError):
    """A function's failure. `code` and `message` are what PJRT's caller is told."""

    code = CODES["INTERNAL"]
    message = ""


def error(code: int, message: str) -> PjrtError:
    made = PjrtError(f"{_CODE_NAMES.get(code, f'code {code}')}: {message}")
    made.code, made.message = code, message
    return made


def _make_writable(address: int, size: int) -> None:
    """A table of functions is a constant, which a linker may have put in read-only memory."""
    page = address // mmap.PAGESIZE * mmap.PAGESIZE
    access = mmap.PROT_READ | mmap.PROT_WRITE
    if ctypes.CDLL(None).mprotect(c_void_p(page), c_size_t(address + size - page), access):
        raise PjrtError("the library's table of functions cannot be changed")


class Header(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("extension_start", c_void_p),
        ("version_size", c_size_t),
        ("version_extension", c_void_p),
        ("major", c_int),
        ("minor", c_int),
    )


class Plugin:
    def __init__(self, path: str) -> None:
        entry = ctypes.CDLL(path).GetPjrtApi
        entry.restype = c_void_p
        self._table: int = entry()
        self._header = Header.from_address(self._table)
        self.version = f"{self._header.major}.{self._header.minor}"
        # C holds only addresses, so Python must hold what lies behind them.
        self._alive: list[Any] = []

    def initialise(self) -> None:
        # Another major version may order the table differently.
        if self._header.major != 0:
            raise PjrtError(f"the library has PJRT API {self.version}, and only 0.x is understood")
        self._call("Plugin_Initialize")

    def divert_clients(self, instead: Callable[[], NoReturn]) -> None:
        """Whoever in this process asks the library for a client runs `instead`, and so opens no chip."""
        slot = self._slot("Client_Create")
        _make_writable(ctypes.addressof(slot), ctypes.sizeof(slot))
        callback = _Function(lambda _: instead())
        self._alive.append(callback)
        slot.value = ctypes.cast(callback, c_void_p).value

    def topology(self, name: str, options: Mapping[str, str | Sequence[int]]) -> int:
        values = [word for key, value in options.items() for word in self._named_value(key, value)]
        array = ctypes.addressof(self._words(values))
        *_, topology = self._call(
            "TopologyDescription_Create", *self._bytes(name.encode()), array, len(options), 0
        )
        return topology

    def build(self, topology: int) -> str:
        """The library's own account of when and from what it was built."""
        return _text(*self._call("TopologyDescription_PlatformVersion", topology, 0, 0)[1:])

    def device_kinds(self, topology: int) -> list[str]:
        _, array, count = self._call("TopologyDescription_GetDeviceDescriptions", topology, 0, 0)
        devices = (c_size_t * count).from_address(array)
        return [_text(*self._call("DeviceDescription_Kind", device, 0, 0)[1:]) for device in devices]

    def compile(self, topology: int, stablehlo: bytes, options: bytes, form: str = "mlir") -> int:
        program = ctypes.addressof(self._struct(*self._bytes(stablehlo), *self._bytes(form.encode())))
        # The last two are the client, which is optional, and the executable.
        *_, executable = self._call("Compile", topology, program, *self._bytes(options), 0, 0)
        return executable

    def optimised_program(self, executable: int) -> tuple[str, bytes]:
        """The name of the program's format, and the program."""
        # After the struct's two words of header come code, code_size, format and format_size.
        program = self._struct(0, 0, 0, 0)
        # Without a buffer, the call only says how large one must be.
        self._call("Executable_OptimizedProgram", executable, ctypes.addressof(program))
        program[2], _ = self._bytes(bytes(program[3]))
        self._call("Executable_OptimizedProgram", executable, ctypes.addressof(program))
        return _text(program[4], program[5]), ctypes.string_at(program[2], program[3])

    def memory(self, executable: int) -> dict[str, int]:
        sizes = self._call("Executable_GetCompiledMemoryStats", executable, *[0] * _SPARE_WORDS)[1:]
        return dict(zip(MEMORY_PARTS, sizes))

    def release(self, executable: int) -> None:
        """Frees a compiled program, and the copies of it that were handed to and from the library."""
        self._call("Executable_Destroy", executable)
        self._alive.clear()

    def _call(self, name: str, *members: int) -> list[int]:
        """Returns the members as the function left them. Every member used here is one 64-bit word."""
        arguments = self._struct(*members)
        self._check(self._function(name)(arguments))
        return list(arguments[2:])

    def _check(self, failure: int | None) -> None:
        """Raises the error that one of the library's functions returned, if it returned one."""
        if failure:
            message, code = self._struct(failure, 0, 0), self._struct(failure, 0)
            self._function("Error_Message")(message)
            self._function("Error_GetCode")(code)
            raise error(code[3], _text(message[3], message[4]))

    def _function(self, name: str) -> Any:
        return ctypes.cast(self._slot(name), _Function)

    def _slot(self, name: str) -> c_void_p:
        offset = ctypes.sizeof(Header) + FUNCTIONS[name] * ctypes.sizeof(c_void_p)
        if offset < self._header.struct_size and (slot := c_void_p.from_address(self._table + offset)):
            return slot
        raise PjrtError(f"the library's PJRT API {self.version} lacks PJRT_{name}")

    def _named_value(self, name: str, value: str | Sequence[int]) -> list[int]:
        if isinstance(value, str):
            content = (_STRING, *self._bytes(value.encode()))
        else:
            content = (_INT64_LIST, ctypes.addressof(self._words(value)), len(value))
        return list(self._struct(*self._bytes(name.encode()), *content))

    def _struct(self, *members: int) -> ctypes.Array[c_int64]:
        return self._words([(len(members) + 2) * ctypes.sizeof(c_int64), 0, *members])

    def _words(self, values: Sequence[int]) -> ctypes.Array[c_int64]:
        array = (c_int64 * len(values))(*values)
        self._alive.append(array)
        return array

    def _bytes(self, data: bytes) -> tuple[int, int]:
        buffer = ctypes.create_string_buffer(data)
        self._alive.append(buffer)
        return ctypes.addressof(buffer), len(data)


def _text(address: int, size: int) -> str:
    return ctypes.string_at(address, size).decode(errors="replace")
