"""Choosing between a target's whole image and its `-no-tpu` variant, for every command that makes one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tpuenv._internal.compat.releases import LIBTPU, LIBTPUS
from tpuenv._internal.model import machine
from tpuenv._internal.model.certificate import Level, at_least
from tpuenv._internal.model.manifest import Manifest, Runtime, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import NO_TPU
from tpuenv._internal.utils import ui
from tpuenv.errors import DeniedError, FaultError

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Variant:
    no_tpu: bool
    fallback: str = ""
    """What is missing and how to get the whole image, if the variant was taken unasked."""


@dataclass(frozen=True)
class _Missing:
    runtimes: str
    cause: str
    fix: str


def choose(
    lock: Manifest,
    store: Store,
    no_tpu: bool,
    is_made: Callable[[Wheel], bool] = lambda _: False,
    needs_tpu: str = "",
    warn: Warn = ui.warn,
) -> Variant:
    """Takes the variant if `no_tpu` asks for it, or if a libtpu is unpinned or refused.

    `is_made` says that the caller has a wheel's content already, and so needs no download of it.
    `needs_tpu`, if given, says why the variant won't do. A missing libtpu is then an error.
    """
    if no_tpu:
        return Variant(no_tpu=True)
    missing = _unpinned(lock) or _refused(lock, store, is_made)
    if missing is None:
        return Variant(no_tpu=False)
    name = lock.target + NO_TPU
    if not needs_tpu and (tpu := machine.detect()):
        needs_tpu = f"this machine has {tpu}"
    if needs_tpu:
        failure = FaultError if lock.unpinned else DeniedError
        raise failure(
            f"{lock.target} can't be made whole: {missing.cause}. It needs its libtpu, since {needs_tpu}.",
            f"{missing.fix} For the CPU alone, name {name}.",
        )
    warn(
        f"going on with {name}, which runs on the CPU only and stops at level `simulated`, "
        f"since {missing.cause}. {missing.fix}"
    )
    return Variant(no_tpu=True, fallback=f"{name} lacks {missing.runtimes}. {missing.fix}")


def warn_if_unpinned(lock: Manifest) -> None:
    if missing := _unpinned(lock):
        ui.warn(f"{missing.cause}, so it gives only {lock.target}{NO_TPU}. {missing.fix}")


def required_by(level: Level | None) -> str:
    """Gives the `needs_tpu` of a command that requires this level."""
    return f"level `{level}` is required" if level and at_least(level, "compiled") else ""


def _unpinned(lock: Manifest) -> _Missing | None:
    if not lock.unpinned:
        return None
    runtimes = _listed(lock.unpinned)
    is_on_index = all(runtime.name == LIBTPU for runtime in lock.unpinned)
    place = "the index serves libtpu" if is_on_index else "Google's bucket can be reached"
    return _Missing(
        runtimes,
        f"the lock has no hash for {runtimes}",
        f"For the whole image, run `tpuenv lock {lock.target} --fetch-runtimes` where {place}, "
        "or with the wheels in --find-links DIR.",
    )


def _refused(lock: Manifest, store: Store, is_made: Callable[[Wheel], bool]) -> _Missing | None:
    runtimes = [pin for pin in lock.wheels if pin.name in LIBTPUS]
    needed = [pin for pin in runtimes if not (store.is_at_hand(pin) or is_made(pin))]
    if not (refused := [pin for pin in needed if store.is_refused(pin)]):
        return None
    return _Missing(
        _listed(refused),
        f"the package index refuses {_listed(refused)}",
        "For the whole image, run the command where the index serves libtpu, "
        "or with the wheels in --find-links DIR.",
    )


def _listed(runtimes: Iterable[Runtime | Wheel]) -> str:
    return " and ".join(dict.fromkeys(f"{runtime.name} {runtime.version}" for runtime in runtimes))
