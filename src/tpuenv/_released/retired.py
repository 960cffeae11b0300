"""Functions and classes of earlier releases that have no equal today, written over today's code."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from tpuenv._formats.dependencies import pyproject, requirements_file
from tpuenv._formats.dependencies.declared import Dependencies, Refusal
from tpuenv._ground.model import accelerators
from tpuenv._ground.model.certificate import Certificate, Level
from tpuenv._ground.model.manifest import Manifest, Wheel
from tpuenv._ground.model.project import Project
from tpuenv._ground.model.target import Target, TargetFile
from tpuenv._ground.store.downloads import Store
from tpuenv._ground.store.settings import Settings
from tpuenv._means.prefix.parts import Part
from tpuenv._stages.install.stage import obtain
from tpuenv._stages.lock import freshness
from tpuenv._stages.publish import signing
from tpuenv._stages.publish.signing import Signer
from tpuenv._stages.run import request
from tpuenv._stages.run.host import Host
from tpuenv._stages.run.job import Job
from tpuenv._tools.new import adoption as new
from tpuenv.api._certify import stored
from tpuenv.cli import certify, run_options
from tpuenv.cli.common import Result


def trusted_signer(arguments: argparse.Namespace) -> Signer | None:
    return signing.to_trust(arguments.key, arguments.identity, arguments.issuer)


def signer(arguments: argparse.Namespace) -> Signer | None:
    return signing.to_sign_with(arguments.key, arguments.keyless)


def open_store(arguments: argparse.Namespace) -> Store:
    settings = Settings(offline=getattr(arguments, "offline", False))
    return Store(settings=settings, find_links=getattr(arguments, "find_links", ()))


def current_lock(project: Project, name: str) -> Manifest:
    return freshness.lock_to_use(project, project.target_of_image(name))


def wants_no_tpu(arguments: argparse.Namespace, lock: Manifest) -> bool:
    return bool(arguments.no_tpu) or arguments.target.lower() == f"{lock.target}-no-tpu"


def kept(found: Certificate, required: Level, output: Path | None = None) -> Result:
    return certify.shown(stored(found, required, output, []))


def _request(arguments: argparse.Namespace) -> request.Request:
    needs_signature = bool(arguments.key or arguments.identity)
    return request.Request(**run_options.of_job(arguments), needs_signature=needs_signature)


def check(arguments: argparse.Namespace) -> None:
    _request(arguments).check()
    if arguments.accelerator:
        arguments.accelerator = accelerators.normalised(arguments.accelerator)


def job(arguments: argparse.Namespace) -> Job:
    return _request(arguments).job()


def on_host(arguments: argparse.Namespace, job: Job, host: Host) -> Job:
    return request.on_host(job, host, arguments.google_credentials)


def fetch(wanted: Sequence[Part], lock: Manifest, store: Store) -> None:
    obtain([part.pin for part in wanted if part.pin], lock, store)


# What follows differs from today's only in calling a project's dependencies `wishes`.


def read_pyproject(path: Path, extras: Sequence[str], wishes: Dependencies) -> None:
    pyproject.read(path, extras, wishes)


def add(wishes: Dependencies, origin: str, text: str, folder: Path, *, constraint: bool = False) -> None:
    requirements_file.add(wishes, origin, text, folder, constraint=constraint)


class Reader(requirements_file.Reader):
    def __init__(self, wishes: Dependencies) -> None:
        super().__init__(wishes)


class Adoption(new.Adoption):
    def __init__(
        self,
        project: Project,
        name: str,
        parent: Target,
        settings: TargetFile,
        wishes: Dependencies,
        nearest: bool,
        mended: list[Refusal] | None = None,
        _released: list[Requirement] | None = None,
        _built: list[Wheel] | None = None,
    ) -> None:
        super().__init__(
            project, name, parent, settings, wishes, nearest, mended or [], _released or [], _built or []
        )

    @property
    def wishes(self) -> Dependencies:
        return self.declared

    @wishes.setter
    def wishes(self, value: Dependencies) -> None:
        self.declared = value
