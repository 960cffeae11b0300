"""`rehearse`."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tpuenv._internal.build.stage import build, variant
from tpuenv._internal.conda.interpreter import require_linux
from tpuenv._internal.engines import choice
from tpuenv._internal.engines.mounts import Mount, mount, variable
from tpuenv._internal.lock import freshness
from tpuenv._internal.model import accelerators
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.options.rehearse import DEFAULT_PATIENCE, DEFAULT_TIMEOUT, RehearseOptions
from tpuenv._internal.prefix import checking, tree
from tpuenv._internal.rehearse import jaxlib, search
from tpuenv._internal.rehearse.report import Arrays, Memory, Placeholder, Program, Report, Verdict
from tpuenv._internal.rehearse.request import OLDEST, Environment, Request, of_image, of_prefix
from tpuenv._internal.rehearse.stage import VirtualTpu
from tpuenv._internal.utils import ui
from tpuenv.api._call import Call, Result, takes
from tpuenv.errors import FaultError, InputError

__all__ = ["Arrays", "Attempt", "Memory", "Placeholder", "Program", "RehearseResult", "Verdict", "rehearse"]

_FAILURES = {
    "out-of-memory": "doesn't fit on",
    "cannot-tell": "may or may not fit on",
    "compile-failed": "doesn't compile for",
    "crashed": "crashed on",
    "timed-out": "ran out of time on",
    "no-tpu-work": "ran nothing on",
}


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One slice that `smallest` tried, or one number that `largest` tried."""

    accelerator: str
    verdict: Verdict
    peak_bytes: int
    number: int | None = None


@dataclass(frozen=True, kw_only=True)
class RehearseResult(Result, Report):
    """The result of `rehearse`. It is `ok` only if the verdict is `fits`."""

    tried: list[Attempt] = field(default_factory=list)
    largest: int | None = None
    """With `largest`, the largest number whose verdict is `fits`."""


@takes(RehearseOptions)
def rehearse(options: RehearseOptions, call: Call) -> RehearseResult:
    """Runs a command on a virtual TPU, in the project's folder, to see if it starts, compiles and fits."""
    _check(options)
    numbers = _range(options.largest) if options.largest is not None else None
    mounts = [_located(mount(text), call, in_place=not options.target) for text in options.mounts]
    env = _variables(options.env)
    if options.accelerator:
        # A wrong name must fail before an image is built.
        _slices(options.accelerator, options.smallest)
    store = call.store(options.offline, options.find_links)
    with store.cache.in_use():
        lock, environment, fallback = _environment(options, call, store)
        slices = _slices(options.accelerator or lock.accelerator, options.smallest)
        request = Request(
            command=list(options.command),
            accelerator=slices[0],
            folder=call.folder.resolve(),
            compiler=options.compiler or environment.best_compiler,
            mounts=mounts,
            env=env,
            timeout=options.timeout or DEFAULT_TIMEOUT,
            patience=options.patience or DEFAULT_PATIENCE,
            unconfined=options.unconfined,
        )
        if request.compiler == "libtpu" and not environment.libtpus:
            raise InputError(f"{lock.target} has no libtpu here to compile with.", "Use --compiler open.")
        tpu = VirtualTpu(environment, jaxlib.find(environment, store), store, call.project.os_path)

        def on(row: Accelerator) -> Report:
            ui.say(f"Rehearsing in {lock.target} on a virtual {row.accelerator_type} ({row.topology})")
            return tpu.rehearse(replace(request, accelerator=row))

        def with_number(number: int) -> Report:
            ui.say(f"Rehearsing in {lock.target} with {number} on a virtual {slices[0].accelerator_type}")
            return tpu.rehearse(
                replace(request, command=[one.replace("{}", str(number)) for one in request.command])
            )

        if numbers:
            by_number = search.largest(*numbers, with_number)
            reports, tried = list(by_number.values()), [_attempt(one, n) for n, one in by_number.items()]
        else:
            reports = search.smallest(slices, on)
            tried = [_attempt(one) for one in reports if options.smallest]
    return replace(_result(search.outcome(reports), tried, lock, environment), fallback=fallback)


def _check(options: RehearseOptions) -> None:
    command = list(options.command)
    if not (command and command[0]):
        raise InputError("There is no command to rehearse.", "Put it after --, like `-- python train.py`.")
    if (options.prefix is None) == (not options.target):
        raise InputError("A rehearsal needs one environment.", "Name a target, or else a --prefix.")
    if options.prefix is not None and options.engine:
        raise InputError("An installed environment is no image.", "Drop --engine.")
    if options.largest is not None and options.smallest:
        raise InputError("--smallest and --largest can't be used together.", "Search for one at a time.")
    if options.largest is not None and not any("{}" in argument for argument in command):
        raise InputError(
            "The command has no place for the number.", "Write it like `-- python train.py --batch {}`."
        )
    require_linux("Rehearsing")


def _range(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,12})\.\.([0-9]{1,12})", text.strip())
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise InputError(
            f"--largest can't be {text!r}.", "Give a range of whole numbers from 1 up, like 1..512."
        )
    return int(found[1]), int(found[2])


def _slices(named: str, whole_family: bool) -> list[Accelerator]:
    return accelerators.family(named) if whole_family else [accelerators.shaped(named)]


def _environment(options: RehearseOptions, call: Call, store: Store) -> tuple[Manifest, Environment, str]:
    """Also says what an image lacks, if the variant was taken unasked."""
    if not options.target:
        folder = tree.located(call.path(options.prefix or ""))
        lock = tree.installed(folder)
        freshness.require_installed(call.project, lock, folder, store)
        checking.require_unchanged(folder, lock, store).drop_bytecode(folder)
        return lock, of_prefix(lock, folder), ""
    lock, no_tpu = call.lock(options.target, no_tpu=False, store=store)
    needs_tpu = "--compiler libtpu compiles with it" if options.compiler == "libtpu" else ""
    chosen = variant(lock, store, no_tpu, needs_tpu=needs_tpu)
    engine = choice.choose(options.engine, call.project.os_path, store)
    image = build(lock, store, no_tpu=chosen.no_tpu, unpack=engine.name == "sandbox")
    return lock, of_image(lock, image.no_tpu, partial(engine.run, image)), chosen.fallback


def _located(given: Mount, call: Call, in_place: bool) -> Mount:
    source = call.path(given.source).resolve()
    if not source.exists():
        raise InputError(f"There is no {given.source} to mount.", "Check the path.")
    if in_place and given.target and Path(given.target) != source:
        raise InputError("In a prefix, a folder stays where it is.", f"Write --mount {given.source}.")
    read_only = given.read_only or not source.is_dir()
    return Mount(str(source), given.target or str(source), read_only, discarded=not read_only)


def _variables(given: Iterable[str]) -> dict[str, str]:
    found = {}
    for name, value in map(variable, given):
        if value is None and name not in os.environ:
            raise InputError(f"{name} is not set, so it can't be passed on.", f"Write {name}=VALUE.")
        found[name] = os.environ[name] if value is None else value
    return found


def _attempt(report: Report, number: int | None = None) -> Attempt:
    return Attempt(
        accelerator=report.accelerator, verdict=report.verdict, peak_bytes=report.peak_bytes, number=number
    )


def _too_old(environment: Environment) -> Iterator[Finding]:
    for name in environment.too_old:
        cause = (
            f"The virtual TPU may not work under {name} {environment.versions[name]}, so a real TPU may have "
            "no trouble here."
        )
        fix = f"Rehearse in a target with {name} {OLDEST[name]} or later."
        yield Finding(kind="unsupported", severity="error", cause=cause, evidence=(), fix=fix, score=90)


def _result(report: Report, tried: list[Attempt], lock: Manifest, environment: Environment) -> RehearseResult:
    if report.verdict == "crashed":
        from tpuenv._internal.doctor import diagnosis

        causes = diagnosis.of_output(report.output, lock, report.accelerator)
        report = replace(report, findings=[*_too_old(environment), *report.findings, *causes])
    error = None
    if report.verdict != "fits":
        hint = report.findings[0].fix
        error = FaultError(f"The command {_FAILURES[report.verdict]} a virtual {report.accelerator}.", hint)
    fitting = [one.number for one in tried if one.number and one.verdict == "fits"]
    return RehearseResult(**vars(report), tried=tried, largest=max(fitting, default=None), error=error)
