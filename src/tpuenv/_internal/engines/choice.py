"""Chooses the engine that runs an image: Docker, or else Podman, or else the sandbox."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tpuenv._internal.engines.base import Engine, Unavailable
from tpuenv._internal.engines.driver import Docker, Driver
from tpuenv._internal.engines.podman import Podman
from tpuenv._internal.engines.sandbox import Sandbox
from tpuenv._internal.model import os_pins
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import ui

NAMES = ("docker", "podman", "sandbox")


def sandbox(os_path: Path, store: Store) -> Sandbox:
    return Sandbox(os_pins.read(os_path).sandbox, store)


def driver(name: str, sudo: bool) -> Driver:
    return Podman() if name == "podman" else Docker(sudo)


def choose(name: str | None, os_path: Path, store: Store) -> Engine:
    """Opens the named engine, or else the first that works here."""
    return first_working([name] if name else NAMES, os_path, store)


def first_working(
    names: Sequence[str],
    os_path: Path,
    store: Store,
    *,
    sudo: bool = False,
    tell: Callable[[str], None] | None = None,
) -> Driver | Sandbox:
    """`tell` is given for a user's job, which needs an init too. It is told of a second choice."""
    failures: list[Unavailable] = []
    for name in names:
        try:
            engine = sandbox(os_path, store) if name == "sandbox" else driver(name, sudo)
            if isinstance(engine, Driver):
                engine.connect(needs_init=tell is not None)
        except Unavailable as error:
            failures.append(error)
            continue
        if failures and tell:
            tell(f"{failures[0].message} Running under {name}.")
        return engine
    if len(failures) == 1:
        raise failures[0]
    reasons = ui.indented(f"{error.message} {error.hint}".rstrip() for error in failures)
    raise Unavailable(f"No engine can run an image here:{reasons}", "Any one of them is enough.")
