"""Choosing an engine."""

from pathlib import Path
from typing import TYPE_CHECKING

from tpuenv._internal.engines.base import Engine, Unavailable
from tpuenv._internal.network.downloads import Store

if TYPE_CHECKING:
    from tpuenv._internal.engines.sandbox import Sandbox

NAMES = ("docker", "podman", "sandbox")


def _open(name: str, os_path: Path, store: Store) -> Engine:
    if name == "docker":
        from tpuenv._internal.engines.docker import Docker

        return Docker()
    if name == "podman":
        from tpuenv._internal.engines.podman import Podman

        return Podman()
    return sandbox(os_path, store)


def sandbox(os_path: Path, store: Store) -> "Sandbox":
    from tpuenv._internal.engines.sandbox import Sandbox
    from tpuenv._internal.model import os_pins

    return Sandbox(os_pins.read(os_path).sandbox, store)


def choose(name: str | None, os_path: Path, store: Store) -> Engine:
    """Opens the named engine, or else the first that works here."""
    if name:
        return _open(name, os_path, store)
    failures = []
    for candidate in NAMES:
        try:
            return _open(candidate, os_path, store)
        except Unavailable as error:
            failures.append(f"\n  {error.message} {error.hint}".rstrip())
    raise Unavailable(f"No engine can run an image here:{''.join(failures)}", "Any one of them is enough.")
