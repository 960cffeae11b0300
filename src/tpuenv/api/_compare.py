"""`diff` and `bisect`."""

from dataclasses import dataclass

from tpuenv._internal.compare import sides
from tpuenv._internal.compare.sides import Change
from tpuenv._internal.options.diagnostics import BisectOptions, DiffOptions
from tpuenv.api._call import Call, Result, takes

__all__ = ["BisectResult", "Change", "DiffResult", "bisect", "diff"]


@dataclass(frozen=True, kw_only=True)
class DiffResult(Result):
    """The result of `diff`."""

    changes: list[Change]
    """Those of the TPU stack come first."""


@dataclass(frozen=True, kw_only=True)
class BisectResult(Result, sides.Verdict):
    """The result of `bisect`."""


@takes(DiffOptions)
def diff(options: DiffOptions, call: Call) -> DiffResult:
    """Lists what differs between two environments. It needs no network."""
    changes = sides.changes(
        sides.load(str(options.a), call.project), sides.load(str(options.b), call.project)
    )
    return DiffResult(changes=changes)


@takes(BisectOptions)
def bisect(options: BisectOptions, call: Call) -> BisectResult:
    """Finds the smallest set of changes that breaks an environment.

    Raises:
        FaultError: The good side fails too, or the bad side passes.
    """
    # These take long to import, and `diff` doesn't need them.
    from tpuenv._internal.compare import pinning
    from tpuenv._internal.compare.mixer import Mixer
    from tpuenv._internal.compare.trials import Bisection
    from tpuenv._internal.conda.interpreter import require_linux

    require_linux("Bisecting")
    test = list(options.command)
    store = call.store()
    with store.cache.in_use():
        good_lock, bad_lock = pinning.both_sides(call.project, options, store)
        bisection = Bisection(Mixer(good_lock, bad_lock, store), test, options.timeout)
        if options.restart:
            bisection.forget()
        verdict = bisection.run()
    return BisectResult(**vars(verdict))
