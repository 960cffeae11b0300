"""Trying a fix. Its packages go into a scratch folder ahead of the user's own, which stay as they are."""

import datetime
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec
from uv import find_uv_bin

from tpuenv._internal.compat.releases import LIBTPU
from tpuenv._internal.doctor import live
from tpuenv._internal.doctor.diagnosis import diagnose
from tpuenv._internal.doctor.live import Interpreter
from tpuenv._internal.index.wheels import Catalogue, Platform, pinned
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.resolver import resolver_errors, resolvers, stubs
from tpuenv._internal.utils import process, ui
from tpuenv.errors import OutsideError


class Trial(msgspec.Struct, frozen=True):
    """What came of trying the first fix."""

    outcome: Literal["worked", "failed", "not-tried"]
    detail: str
    installs: tuple[str, ...] = ()
    """The releases that the fix would install."""


def _arguments(fix: str) -> list[str]:
    """Gives what follows `pip install`, if the fix is that one command and no more."""
    command = fix.removeprefix("uv ")
    if not command.startswith("pip install ") or "&&" in command:
        return []
    return shlex.split(command, comments=True)[2:]


def of_first(findings: Sequence[Finding], python: Interpreter, seconds: int, store: Store) -> Trial:
    first = next((found for found in findings if found.severity == "error"), None)
    if first is None:
        return Trial("not-tried", "There is no fault to fix.")
    if not (arguments := _arguments(first.fix)):
        return Trial("not-tried", "Only a fix that installs packages, and does no more, can be tried.")
    pages = [argument for argument in arguments if "://" in argument]
    if pages and store.settings.index_only:
        return Trial("not-tried", f"TPUENV_INDEX_ONLY forbids {pages[0]}.")
    ui.say(f"Trying {first.fix}")
    # With wheels alone, no package's own build code runs.
    install = [find_uv_bin(), "pip", "install", "--no-config", "--only-binary=:all:"]
    stand_ins = _in_place_of_libtpu(arguments, python, store)
    install += [f"--python={python.path}", *stand_ins]
    env = resolvers.environment(store)
    planned = process.run(
        [*install, "--dry-run", "--break-system-packages", *arguments], env=env, check=False
    )
    if planned.returncode:
        if error := resolver_errors.unsolvable(planned.stderr):
            return Trial("failed", f"Its packages can't be installed together. {error.reason}")
        raise OutsideError(
            f"The fix can't be tried:\n{resolver_errors.output(planned.stderr)}", "Check the index."
        )
    pins = resolver_errors.to_install(planned.stderr)
    if not pins:
        return Trial("failed", "It would change nothing.")
    with store.cache.scratch() as scratch:
        links = [f"--find-links={page}" for page in pages]
        process.run([*install, "--no-deps", f"--target={scratch}", *links, *pins], env=env)
        trial = _judged(first, python, scratch, seconds, pins)
    if stand_ins and any(pin.startswith(f"{LIBTPU}==") for pin in pins):
        left_out = "The index refuses libtpu, so only its version was tried: run the fix where it can be had."
        return msgspec.structs.replace(trial, detail=f"{trial.detail} {left_out}")
    return trial


def _in_place_of_libtpu(arguments: Sequence[str], python: Interpreter, store: Store) -> list[str]:
    """Gives uv's options for an index that refuses libtpu. The imports run on the CPU, and never load it."""
    if not any("tpu" in argument for argument in arguments):
        return []
    catalogue = Catalogue(store, Platform(python.version, datetime.date.today()))
    catalogue.origins.libtpu.ask_index()
    newest = pinned(catalogue.pin(LIBTPU, version) for version in sorted(catalogue.pinnable(LIBTPU))[-1:])
    if newest and not store.is_refused(newest[0]):
        return []
    return [f"--index={stubs.index(catalogue).as_uri()}"]


def _judged(first: Finding, python: Interpreter, scratch: Path, seconds: int, pins: tuple[str, ...]) -> Trial:
    with_fix = replace(python, folders=[str(scratch), *python.folders], ahead=str(scratch))
    report = live.examine(with_fix, seconds)
    left = [found for found in diagnose(report) if found.severity == "error" and found.kind == first.kind]
    if failure := report.hits.get("import-failed"):
        return Trial("failed", f"An import still fails: {failure.line}", pins)
    if left:
        return Trial("failed", left[0].cause, pins)
    return Trial("worked", "Every import passes on the CPU, and the fault is gone.", pins)
