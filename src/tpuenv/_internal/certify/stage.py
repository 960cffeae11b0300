"""The certify stage: run an image's own smoke suite, and say what that proves."""

import datetime
import os
import platform
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from tpuenv._internal.certify import rebuild, smoke_suite, virtual
from tpuenv._internal.certify.scrubbing import Scrubber
from tpuenv._internal.certify.smoke_suite import NoVerdict
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.engines.base import Container, Engine, machine_variables
from tpuenv._internal.engines.driver import Docker
from tpuenv._internal.layers import plan
from tpuenv._internal.lock import freshness, requirements_from
from tpuenv._internal.model import accelerators, certificate
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv._internal.model.certificate import Certificate, Check, Predicate
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.model.manifest import PREFIX, File, Manifest
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import Image
from tpuenv._internal.oci.reference import Reference
from tpuenv._internal.prefix import checking, suite, tree
from tpuenv._internal.rehearse.request import Environment, of_image, of_prefix
from tpuenv._internal.utils import files, places, process, ui
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import InputError

_MAX_MISSING_FILES = 8


@dataclass(frozen=True)
class _Subject:
    """The image or the prefix that is certified."""

    environment: Environment
    run: Callable[[Container], Outcome]
    store: Store
    project: Project | None
    rehearsals: Mapping[str, Sequence[str]]


def certify(
    image: Image,
    engine: Engine,
    store: Store,
    project: Project,
    *,
    accelerator: str | None = None,
    tpu: Tpu | None = None,
    deadline: int | None = None,
) -> Certificate:
    """Certifies a built image. `tpu` is the machine's, and is used if the image and the accelerator allow."""
    about = replace(
        _about(image.lock, image.no_tpu, engine.name, engine.version),
        size=image.size,
        layers=tuple(map(rebuild.record, image.layers)),
    )
    blank = certificate.issue(image.name, image.digest, about)
    run = partial(engine.run, image)
    subject = _Subject(of_image(image.lock, image.no_tpu, run), run, store, project, image.lock.rehearsals)
    return _examine(blank, subject, accelerator, tpu, deadline)


def certify_installed(
    prefix: Path,
    *,
    accelerator: str | None = None,
    tpu: Tpu | None = None,
    deadline: int | None = None,
    quiet: bool = False,
    store: Store | None = None,
    project: Project | None = None,
) -> Certificate:
    """Certifies an installed environment. It has no digest, so one is derived from its lock's.

    With a `project`, what the target declares and the prefix can't hold must be on this machine.
    """
    lock = tree.installed(prefix)
    store = store or Store()
    checking.require_unchanged(prefix, lock, store).drop_bytecode(prefix)
    about = _about(lock, bool(lock.unpinned), certificate.IN_PLACE, platform.platform())
    digest = files.digest(files.canonical([certificate.IN_PLACE, lock.digest]))
    _, name = plan.variant(lock, no_tpu=False)
    blank = certificate.issue(name, digest, about)
    rehearsals = lock.rehearsals if project else {}
    subject = _Subject(of_prefix(lock, prefix), partial(suite.run, prefix), store, project, rehearsals)
    with ui.directed_to(None) if quiet else nullcontext():
        found = _examine(blank, subject, accelerator, tpu, deadline)
    checks = (*found.predicate.checks, *(_missing_from_prefix(lock, project) if project else ()))
    result = replace(found.predicate, checks=checks, level=certificate.level_of(checks))
    return replace(found, predicate=result)


def _about(lock: Manifest, no_tpu: bool, engine: str, engine_version: str) -> Predicate:
    """Describes what is certified, with no result yet."""
    return Predicate(
        format=certificate.FORMAT,
        target=lock.target,
        no_tpu=no_tpu,
        accelerator=lock.accelerator,
        level="failed",
        on_hardware=False,
        issued=datetime.datetime.now(datetime.timezone.utc),
        tpuenv=version("tpuenv"),
        engine=engine,
        engine_version=engine_version,
        lock=lock.digest,
        pins=freshness.pins_digest(lock),
        size=0,
        versions={"python": lock.interpreter.version}
        | {name: v for name, v in lock.versions.items() if not (no_tpu and name in LIBTPUS)},
        checks=(),
        forced=lock.forced,
    )


def certify_published(
    image: Reference,
    earlier: Certificate,
    docker: Docker,
    store: Store,
    *,
    accelerator: str | None = None,
    tpu: Tpu | None = None,
    deadline: int | None = None,
) -> Certificate:
    """Certifies an image in a registry. What it holds is taken from its `earlier` certificate."""
    docker.connect()
    about = replace(earlier.predicate, engine=docker.name, engine_version=docker.version)
    blank = replace(earlier, predicate=about)
    run = partial(docker.run, image)
    environment = Environment(name=earlier.name, versions=about.versions, run_image=run)
    return _examine(blank, _Subject(environment, run, store, None, {}), accelerator, tpu, deadline)


def _examine(
    about: Certificate,
    subject: _Subject,
    accelerator: str | None,
    tpu: Tpu | None,
    deadline: int | None,
) -> Certificate:
    row, tpu = _placement(about, accelerator, tpu)
    mode = "hardware" if tpu else "simulated"
    ui.say(f"Certifying {about.name} for {row.accelerator_type} under {about.predicate.engine} ({mode})")
    if tpu:
        tpu.require_all_chips()
    if tpu and row.hosts > 1:
        ui.say(f"This is one of its {row.hosts} hosts. The same command must run on all of them at once.")
    env = machine_variables() if tpu else {"TPU_SKIP_MDS_QUERY": "1"}
    outcome = subject.run(Container(smoke_suite.command(mode, row, deadline), env, tpu))
    if outcome.status == smoke_suite.BAD_USAGE and b"it has no accelerator" in outcome.stdout:
        raise InputError(
            f"The smoke suite in {about.name} is too old to know {row.accelerator_type}.",
            "Build or install it again with this tpuenv.",
        )
    found = smoke_suite.checks(outcome, mode)
    # An image that has failed already would only fail the same checks again.
    if certificate.level_of(found) != "failed":
        project = subject.project or Project(places.bundled())
        on_virtual_tpu = virtual.Checker(subject.environment, subject.store, project)
        if tpu is None:
            found += tuple(on_virtual_tpu.suite(row, deadline))
        found += tuple(on_virtual_tpu.rehearsals(subject.rehearsals, row))
    # A certificate is published, and its checks quote what the user's own code printed.
    checks = tuple(map(Scrubber(os.environ, subject.environment.env).check, found))
    _require_all_hosts(checks, row)
    result = replace(
        about.predicate,
        accelerator=row.accelerator_type,
        level=certificate.level_of(checks),
        on_hardware=tpu is not None,
        issued=datetime.datetime.now(datetime.timezone.utc),
        checks=checks,
    )
    return replace(about, predicate=result)


def _placement(image: Certificate, asked: str | None, tpu: Tpu | None) -> tuple[Accelerator, Tpu | None]:
    """Chooses the accelerator to certify for, and the TPU to run on, if any."""
    row = accelerators.find(asked or image.predicate.accelerator)
    if tpu is None or image.predicate.no_tpu:
        return row, None
    tpu.require_nodes("--simulate")
    if tpu.fits(row):
        return tpu.declared() or row, tpu
    present = tpu.accelerator()
    if asked:
        here = f"is a {present.accelerator_type}" if present else f"has {tpu}"
        ui.warn(f"this machine {here}, which is no {row.accelerator_type}, so the TPU is not used")
        return row, None
    if present is None:
        raise InputError(
            f"This machine's {tpu} are no known accelerator.", "Upgrade tpuenv, or certify with --simulate."
        )
    ui.warn(
        f"{image.name} is meant for {row.accelerator_type}, and this machine is a {present.accelerator_type}"
    )
    return present, tpu


def _require_all_hosts(checks: tuple[Check, ...], row: Accelerator) -> None:
    """A missing host says nothing about the image, so it must not be stored as a failure.

    It explains whatever else went wrong on the TPU, but no failure of a check that uses no chip.
    """
    broken = [check for check in checks if check.broke]
    first = next((check for check in broken if "missing" in check.evidence), None)
    if first is None or any(check.level != "hardware" for check in broken):
        return
    absent = f"Not all {row.hosts} hosts of this {row.accelerator_type} took part"
    what = absent if row.hosts > 1 and "doubt" not in first.evidence else "This host's slice is uncertain"
    raise NoVerdict(
        f"{what}, so nothing was certified. {first.message}".strip(),
        first.evidence.get("hint") or "Run the command on all of them at once.",
        checks,
    )


def _missing_from_prefix(lock: Manifest, project: Project) -> Iterator[Check]:
    """Fails each system package or outside file that the target declares and this machine lacks."""
    outside = [pin for pin in lock.files if not pin.destination.startswith(f"{PREFIX}/")]
    for pin in [pin for pin in outside if not _is_in_place(pin)][:_MAX_MISSING_FILES]:
        yield _left_out(pin.destination, f"Copy {pin.url} there")
    for name in _system_packages(lock, project):
        if not _is_installed(name):
            yield _left_out(name, f"Run `apt-get install {name}`")


def _left_out(name: str, step: str) -> Check:
    message = f"The target declares {name}, which only its image has. {step}, or certify the image."
    return Check(name=f"left-out:{name}", status="failed", level="simulated", message=message)


def _is_in_place(pin: File) -> bool:
    path = Path(pin.destination)
    return os.path.isfile(path) and os.access(path, os.R_OK) and files.file_hash(path) == pin.sha256


def _system_packages(lock: Manifest, project: Project) -> list[str]:
    """Lists the declared system packages. Without the target's file, their dependencies count too."""
    added = [pin.name for pin in lock.debs if pin.layer != "os"]
    if not added or lock.target not in project.own_names():
        return added
    return list(requirements_from.followed(project, project.target(lock.target)).system_packages)


def _is_installed(name: str) -> bool:
    if not shutil.which("dpkg-query"):
        return False
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", name]
    return b"installed" in process.run(query, check=False).stdout.split()
