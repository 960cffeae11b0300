"""tpuenv for programs: one function for each command. `docs/api.md` is the guide.

    from tpuenv import api

    api.lock("my-model")
    print(api.certify("my-model").level)

This module is the part of the package that programs may rely on. Every other module is private.

A function raises a `TpuenvError` when it can't do its work. When it did its work and the answer is bad, such
as a failed certificate or a stale lock, it returns a result whose `ok` is false.
"""

import lazy_loader

# A name's module is imported when the name is first used, so that each command loads only what it needs.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # `list` is the command's own name. It is left out of `__all__`, where it would hide Python's.
    return _load("list_targets" if name == "list" else name)
