"""`diff` and `bisect`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TextIO

from tpuenv._internal.compare import sides
from tpuenv._internal.compare.sides import Change
from tpuenv.api._call import AnyPath, Result, Texts, calling, check_seconds, texts, words

__all__ = ["BisectResult", "Change", "DiffResult", "bisect", "diff"]


@dataclass(frozen=True, kw_only=True)
class DiffResult(Result):
    """The result of `diff`."""

    changes: list[Change]
    """Those of the TPU stack come first."""


@dataclass(frozen=True, kw_only=True)
class BisectResult(Result):
    """The result of `bisect`."""

    culprits: list[Change]
    needed: list[Change]
    """What had to move with the culprits, for their own requirements."""
    failure: str
    """How the environment fails with them."""
    trials: int


def diff(a: AnyPath, b: AnyPath, *, project: AnyPath | None = None, log: TextIO | None = None) -> DiffResult:
    """Lists what differs between two environments. It needs no network.

    Args:
        a: A target's name, a lock, an installed environment, or a file with a list of packages.
        b: Another.
    """
    with calling(project, None, log) as call:
        changes = sides.changes(sides.load(str(a), call.project), sides.load(str(b), call.project))
        return DiffResult(changes=changes, warnings=call.warnings)


def bisect(
    good: AnyPath,
    bad: AnyPath,
    command: Iterable[str] = (),
    *,
    target: str | None = None,
    requirements: Texts = (),
    python: str | None = None,
    timeout: int | None = None,
    restart: bool = False,
    project: AnyPath | None = None,
    cache: AnyPath | None = None,
    log: TextIO | None = None,
) -> BisectResult:
    """Finds the smallest set of changes that breaks an environment.

    Args:
        good: An environment that works, as `diff` takes it, or a date like "2024-03-19".
        bad: One that doesn't.
        command: The test, which runs in the project's folder. The default is the smoke suite.
        target: For dates, whose requirements to resolve. The default is the project's only target.
        requirements: For dates, requirements to resolve.
        python: A minor release, for sides that name none. The default is 3.12.
        timeout: A longer run has failed. The default is 600 seconds.
        restart: Forget the trials of an interrupted run.

    Raises:
        FaultError: The good side fails too, or the bad side passes.
    """
    # These take long to import, and `diff` doesn't need them.
    from tpuenv._internal.compare import pinning
    from tpuenv._internal.compare.mixer import Mixer
    from tpuenv._internal.compare.trials import Bisection

    with calling(project, cache, log) as call:
        from tpuenv._internal.conda.interpreter import require_linux

        require_linux("Bisecting")
        check_seconds("timeout", timeout)
        test = words(command)
        store = call.store()
        with store.cache.in_use():
            good_lock, bad_lock = pinning.both_sides(
                call.project,
                [str(good), str(bad)],
                store,
                target=target,
                requirements=texts(requirements),
                python=python,
            )
            bisection = Bisection(Mixer(good_lock, bad_lock, store), store, test, timeout)
            if restart:
                bisection.forget()
            verdict = bisection.run()
        return BisectResult(
            culprits=verdict.culprits,
            needed=verdict.needed,
            failure=verdict.failure,
            trials=verdict.trials,
            warnings=call.warnings,
        )
