"""The jaxlib with which the virtual TPU compiles, and computes small values."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from tpuenv._internal.conda.interpreter import interpreter
from tpuenv._internal.model.manifest import PREFIX, site_packages
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import packages
from tpuenv._internal.rehearse.request import Environment
from tpuenv._internal.utils import places, ui

_OLDEST = Version("0.7.2")
_LENDER = "jax-only"
_NEEDED = ("jax", "jaxlib", "ml-dtypes", "numpy", "opt-einsum", "scipy")


@dataclass(frozen=True)
class Jaxlib:
    version: str
    python: Sequence[str]
    """The command that starts a Python which has it."""
    path: Sequence[str] = ()
    """The folders that this Python must add to its path."""
    folders: Sequence[str] = ()
    """The folders of the cache that a container must see for it."""


NONE = Jaxlib("", ())
"""This will do for a command that compiles nothing."""


def find(environment: Environment, store: Store) -> Jaxlib:
    """Takes the environment's own, or else borrows a shipped target's from the cache."""
    own = environment.versions.get("jaxlib")
    if own and "jax" in environment.versions and Version(own) >= _OLDEST:
        return Jaxlib(own, [f"{environment.prefix}/bin/python", "-I"])
    shipped = Project(places.bundled())
    lock = shipped.lock(shipped.target(_LENDER))
    pins = [pin for pin in lock.wheels if pin.name in _NEEDED]
    if not all(packages.is_unpacked(pin, store) for pin in pins):
        ui.say(f"The virtual TPU compiles with jaxlib {_OLDEST} or later, so it borrows that of {_LENDER}")
    roots = [one.root for one in packages.unpacked(pins, store, store.fetch_all)]
    store.fetch_all(lock.conda)
    python = interpreter(lock.conda, store)
    site = site_packages(lock.python).removeprefix(PREFIX)
    return Jaxlib(
        lock.versions["jaxlib"],
        # Bytecode written into the cache's folders would count as damage.
        [str(python), "-I", "-B"],
        [f"{root}{site}" for root in roots],
        [str(python.parents[1]), *map(str, roots)],
    )
