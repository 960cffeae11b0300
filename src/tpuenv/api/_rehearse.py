"""`rehearse`."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, TextIO

import msgspec

from tpuenv._internal.build.stage import build, variant
from tpuenv._internal.conda.interpreter import require_linux
from tpuenv._internal.engines import choice
from tpuenv._internal.engines.mounts import Mount, mount, variable
from tpuenv._internal.lock import freshness
from tpuenv._internal.model import accelerators
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.prefix import checking, tree
from tpuenv._internal.rehearse import smallest as sizes
from tpuenv._internal.rehearse import stage
from tpuenv._internal.rehearse.report import Memory, Placeholder, Program, Report, Verdict
from tpuenv._internal.rehearse.request import DEFAULT_PATIENCE, DEFAULT_TIMEOUT, Request
from tpuenv._internal.utils import ui
from tpuenv.api._call import (
    AnyPath,
    Call,
    Paths,
    Result,
    Texts,
    calling,
    check_choice,
    check_seconds,
    texts,
    words,
)
from tpuenv.errors import FaultError, InputError

__all__ = ["Attempt", "Memory", "Placeholder", "Program", "RehearseResult", "Verdict", "rehearse"]

_FAILURES = {
    "out-of-memory": "doesn't fit on",
    "compile-failed": "doesn't compile for",
    "crashed": "crashed on",
    "timed-out": "ran out of time on",
    "no-tpu-work": "ran nothing on",
}


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One size that `smallest` tried."""

    accelerator: str
    verdict: Verdict
    peak_bytes: int


@dataclass(frozen=True, kw_only=True)
class RehearseResult(Result):
    """The result of `rehearse`. It is `ok` only if the verdict is `fits`."""

    verdict: Verdict
    accelerator: str
    topology: str
    found_tpu: bool
    """Whether a framework asked for the TPU's devices."""
    peak_bytes: int
    """The most that one device held, or would have had to."""
    limit_bytes: int
    memory: Memory | None
    """The parts of the peak. The compiler gives none for a program that it refuses."""
    peak_during: str
    peak_line: str
    programs: list[Program]
    """The heaviest comes first."""
    findings: list[Finding]
    """The cause of a bad verdict comes first."""
    placeholders: list[Placeholder]
    ended: Literal["exited", "repeating", "timeout", "worker-failed", "not-started"]
    exit_status: int | None
    """The command's own, if it ended by itself."""
    seconds: float
    output: str
    """The end of what the command printed."""
    tried: list[Attempt] = field(default_factory=list)


def rehearse(
    target: str | None = None,
    command: Iterable[str] = (),
    *,
    prefix: AnyPath | None = None,
    accelerator: str | None = None,
    smallest: bool = False,
    timeout: int | None = None,
    patience: int | None = None,
    engine: Literal["docker", "podman", "sandbox"] | None = None,
    mounts: Texts = (),
    env: Texts = (),
    unconfined: bool = False,
    offline: bool = False,
    find_links: Paths = (),
    project: AnyPath | None = None,
    cache: AnyPath | None = None,
    log: TextIO | None = None,
) -> RehearseResult:
    """Runs a command on a virtual TPU, in the project's folder, to see if it starts, compiles and fits.

    Args:
        target: A target's name, which is built if needed.
        command: The words of the command. Its output goes to `log`.
        prefix: Rehearse in the environment that `install` put in this folder.
        accelerator: A type like `v5e-16`, or a topology like `v5p:4x4x8`. The default is the target's.
        smallest: Find the smallest type of the accelerator's generation that fits.
        timeout: Seconds for one rehearsal. The default is 1800.
        patience: End a command that has only repeated itself for this many seconds. The default is 5.
        engine: The default is the first of the three that works.
        mounts: More folders, each as `SOURCE[:TARGET][:ro]`. Writes to them are thrown away too.
        env: Variables, each as `NAME=VALUE`, or as `NAME` to pass this process's on.
        unconfined: Where writes can't be thrown away, let them stay.
        offline: Use the cache alone.
        find_links: Folders in which to look for files first.
    """
    with calling(project, cache, log) as call:
        check_choice("engine", engine, choice.NAMES)
        check_seconds("timeout", timeout)
        check_seconds("patience", patience)
        test = words(command)
        if not (test and test[0]):
            raise InputError(
                "There is no command to rehearse.", "Put it after --, like `-- python train.py`."
            )
        if (prefix is None) == (not target):
            raise InputError("A rehearsal needs one environment.", "Name a target, or else a --prefix.")
        if prefix is not None and engine:
            raise InputError("An installed environment is no image.", "Drop --engine.")
        require_linux("Rehearsing")
        store = call.store(offline, find_links)
        if target:
            lock, no_tpu = call.lock(target, no_tpu=False, store=store)
        else:
            folder = tree.located(call.path(prefix or ""))
            lock, no_tpu = tree.installed(folder), False
            freshness.require_installed(call.project, lock, folder, store)
            checking.require_unchanged(folder, lock, store).drop_bytecode(folder)
        stage.require_libtpu(lock, no_tpu)
        named = accelerator or lock.accelerator
        slices = accelerators.family(named) if smallest else [accelerators.shaped(named)]
        request = Request(
            command=test,
            accelerator=slices[0],
            folder=call.folder.resolve(),
            mounts=[_located(mount(text), call, in_place=not target) for text in texts(mounts)],
            env=_variables(texts(env)),
            timeout=timeout or DEFAULT_TIMEOUT,
            patience=patience or DEFAULT_PATIENCE,
            unconfined=unconfined,
        )
        with store.cache.in_use():
            run: Callable[[Request], Report]
            if target:
                variant(lock, store, needs_tpu="the virtual TPU compiles with it")
                runner = choice.choose(engine, call.project.os_path, store)
                run = partial(stage.in_image, build(lock, store), runner)
            else:
                run = partial(stage.in_prefix, folder, lock, store=store, os_path=call.project.os_path)

            def on(row: Accelerator) -> Report:
                ui.say(f"Rehearsing in {lock.target} on a virtual {row.accelerator_type} ({row.topology})")
                return run(replace(request, accelerator=row))

            tried = sizes.search(slices, on)
        return _result(sizes.outcome(tried), tried if smallest else [], lock, call.warnings)


def _located(given: Mount, call: Call, in_place: bool) -> Mount:
    source = call.path(given.source).resolve()
    if not source.exists():
        raise InputError(f"There is no {given.source} to mount.", "Check the path.")
    if in_place and given.target and Path(given.target) != source:
        raise InputError("In a prefix, a folder stays where it is.", f"Write --mount {given.source}.")
    read_only = given.read_only or not source.is_dir()
    return Mount(str(source), given.target or str(source), read_only, discarded=not read_only)


def _variables(given: list[str]) -> dict[str, str]:
    found = {}
    for name, value in map(variable, given):
        if value is None and name not in os.environ:
            raise InputError(f"{name} is not set, so it can't be passed on.", f"Write {name}=VALUE.")
        found[name] = os.environ[name] if value is None else value
    return found


def _result(report: Report, tried: list[Report], lock: Manifest, warnings: list[str]) -> RehearseResult:
    if report.verdict == "crashed":
        from tpuenv._internal.doctor import diagnosis

        causes = diagnosis.of_output(report.output, lock, report.accelerator)
        report = msgspec.structs.replace(report, findings=[*report.findings, *causes])
    error = None
    if report.verdict != "fits":
        hint = report.findings[0].fix
        error = FaultError(f"The command {_FAILURES[report.verdict]} a virtual {report.accelerator}.", hint)
    attempts = [Attempt(accelerator=x.accelerator, verdict=x.verdict, peak_bytes=x.peak_bytes) for x in tried]
    return RehearseResult(**msgspec.structs.asdict(report), tried=attempts, error=error, warnings=warnings)
