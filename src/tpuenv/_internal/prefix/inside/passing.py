"""Passing variables between a notebook and the environment's kernel, which have different Pythons.

Both sides run this file, so it needs only the standard library of Python 3.8, and NumPy for arrays.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

_TAKE_THE_TPU = ("jax", "jaxlib", "torch_xla", "tensorflow")
_HAVE_ARRAYS = ("numpy", "torch", *_TAKE_THE_TPU)


class _Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> bytes | None:
        """Writes an array in NumPy's own format, which every release reads, unlike its pickles."""
        library = type(value).__module__.partition(".")[0]
        if library not in _HAVE_ARRAYS or not hasattr(type(value), "__array__"):
            return None
        import numpy

        if library == "torch":
            value = value.detach().cpu()
        # NumPy has no bfloat16 or float8 of its own.
        if any(kind in str(value.dtype) for kind in ("bfloat16", "float8")):
            value = value.float() if library == "torch" else numpy.asarray(value).astype("float32")
        stream = io.BytesIO()
        numpy.save(stream, numpy.asarray(value), allow_pickle=False)
        return stream.getvalue()


class _Reader(pickle.Unpickler):
    def persistent_load(self, saved: bytes) -> Any:
        import numpy

        return numpy.load(io.BytesIO(saved))

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] in _TAKE_THE_TPU:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, and importing that could take the TPU")
        return super().find_class(module, name)


def _refusal(name: str, error: Exception) -> ValueError:
    return ValueError(f"{name} can't be passed: {error}. Numbers, text, arrays, lists and dicts can.")


def save(folder: str, names: Sequence[str], variables: Mapping[str, Any]) -> None:
    for name in names:
        if name not in variables:
            raise NameError(f"There is no variable {name} to pass.")
        with open(f"{folder}/{name}", "wb") as stream:
            try:
                _Writer(stream, protocol=4).dump(variables[name])
            except Exception as error:
                raise _refusal(name, error) from None


def load(folder: str, names: Sequence[str]) -> dict[str, Any]:
    found = {}
    for name in names:
        with open(f"{folder}/{name}", "rb") as stream:
            try:
                found[name] = _Reader(stream).load()
            except Exception as error:
                raise _refusal(name, error) from None
    return found
