"""`certify`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TextIO

from tpuenv._internal.build import stage as building
from tpuenv._internal.certify import stage
from tpuenv._internal.certify.records import Records
from tpuenv._internal.conda.interpreter import require_linux
from tpuenv._internal.engines import choice
from tpuenv._internal.engines.base import Engine, Unavailable
from tpuenv._internal.engines.client import Client
from tpuenv._internal.install import stage as install
from tpuenv._internal.layers import variants
from tpuenv._internal.lock import freshness
from tpuenv._internal.model import accelerators, machine, written
from tpuenv._internal.model.certificate import Certificate, Check, Level, shortfall
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import tree
from tpuenv._internal.utils import files, ui, user_files
from tpuenv._internal.utils.user_files import Output
from tpuenv.api._call import AnyPath, Call, Paths, calling, check_choice, check_level, check_seconds
from tpuenv.api._certified import Certified
from tpuenv.errors import InputError

__all__ = ["Certificate", "CertifyResult", "Check", "Level", "certify"]


@dataclass(frozen=True, kw_only=True)
class CertifyResult(Certified):
    """The result of `certify`. It isn't `ok` if the level is below the required one."""

    path: Path
    """Where the certificate is stored."""
    findings: list[Finding] = field(default_factory=list)
    """What `doctor` makes of a failure."""
    tag: str | None = None
    """The image's name in Docker or Podman, if it was loaded there."""
    attached: bool | None = None
    """Whether the certificate was attached. It is None unless the image is a published one."""
    reference: str | None = None
    """The published image, by its digest."""
    report: Path | None = None
    """The file to send back, if one was asked for."""


@dataclass(frozen=True, kw_only=True)
class _Request:
    """The arguments of `certify`."""

    target: str | None
    prefix: AnyPath | None
    engine: str | None
    require: Level
    accelerator: str | None
    simulate: bool
    deadline: int | None
    copy: Output | None
    """Where the certificate is also written."""
    attach: bool
    sudo: bool
    key: AnyPath | None
    keyless: bool
    no_tpu: bool
    offline: bool
    find_links: Paths
    adapts: bool
    """Whether the machine decides what is left open: the target, and whether there is an image."""

    def summary(self) -> dict[str, object]:
        names = ("target", "engine", "require", "accelerator", "simulate", "deadline", "no_tpu", "offline")
        return {name: getattr(self, name) for name in names} | {"in_prefix": self.prefix is not None}


def certify(
    target: str | None = None,
    *,
    prefix: AnyPath | None = None,
    engine: Literal["docker", "podman", "sandbox"] | None = None,
    require: Level = "simulated",
    accelerator: str | None = None,
    simulate: bool = False,
    deadline: int | None = None,
    output: AnyPath | None = None,
    report: AnyPath | None = None,
    overwrite: bool = False,
    attach: bool = False,
    sudo: bool = False,
    key: AnyPath | None = None,
    keyless: bool = False,
    no_tpu: bool = False,
    offline: bool = False,
    find_links: Paths = (),
    project: AnyPath | None = None,
    cache: AnyPath | None = None,
    log: TextIO | None = None,
) -> CertifyResult:
    """Runs the smoke suite in an image or an installed environment, and stores the certificate.

    Args:
        target: A target's name, which is built if needed, or a published image.
        prefix: Certify the environment that `install` put in this folder.
        engine: The default is the first of the three that works.
        require: Below this level, the result isn't `ok`.
        accelerator: The default is the target's.
        simulate: Leave this machine's TPU alone.
        deadline: Seconds for each check, in place of its own.
        output: Also write the certificate to this file.
        report: Write a file to send back, with no secret in it, however the call ends. With no target,
            the shipped one that fits this machine is certified. It is installed in a temporary folder
            on Kaggle and Colab, and where no engine works.
        overwrite: Replace files that tpuenv didn't write, or that were edited since.
        attach: Attach the certificate to the published image, if it is `ok`.
        sudo: Run the published image through sudo.
        key: Sign the attached certificate with this cosign key.
        keyless: Sign it with this CI job's Sigstore identity.
        no_tpu: Certify the variant without libtpu.
        offline: Use the cache alone.
        find_links: Folders in which to look for files first.
    """
    with calling(project, cache, log) as call:
        copy = (
            None if output is None else user_files.claim(call.path(output), written.is_certificate, overwrite)
        )
        request = _Request(
            target=target,
            prefix=prefix,
            engine=engine,
            require=require,
            accelerator=accelerator,
            simulate=simulate,
            deadline=deadline,
            copy=copy,
            attach=attach,
            sudo=sudo,
            key=key,
            keyless=keyless,
            no_tpu=no_tpu,
            offline=offline,
            find_links=find_links,
            adapts=report is not None,
        )
        if report is None:
            return _certify(request, call)
        from tpuenv._internal.certify import field_report

        path = call.path(report).absolute()
        if copy and tree.located(copy.path) == tree.located(path):
            raise InputError("--report and --output name the same file.", "The report holds the certificate.")
        # The inner call sends its progress to the report, and hands it a failure of the system as our error.
        with (
            field_report.recording(path, request.summary(), call.cache, overwrite) as recorded,
            calling(project, cache, recorded.log) as inner,
        ):
            result = _certify(request, inner)
            recorded.add_result(result.certificate, result.findings, result.error)
        return replace(result, report=path)


def _certify(request: _Request, call: Call) -> CertifyResult:
    require_linux("Certifying")
    check_level(request.require)
    check_choice("engine", request.engine, choice.NAMES)
    check_seconds("deadline", request.deadline)
    if (request.key or request.keyless) and not request.attach:
        raise InputError(
            "Only an attached certificate is signed.", "Add --attach, or sign with `tpuenv publish`."
        )
    if request.accelerator:
        accelerators.find(request.accelerator)
    tpu = None if request.simulate else machine.detect()
    if request.prefix is not None:
        return _of_prefix(tree.located(call.path(request.prefix)), request, tpu, call)
    if not (request.target or request.adapts):
        raise InputError("There is nothing to certify.", "Name a target, a published image or a --prefix.")
    target = request.target or install.fitting_target(machine.detect())
    if "/" in target:
        return _of_published(target, request, tpu, call)
    return _of_target(target, request, tpu, call)


def _of_prefix(folder: Path, request: _Request, tpu: Tpu | None, call: Call) -> CertifyResult:
    store = call.store(request.offline, request.find_links)
    _check_prefix(folder, request.target, call, store)
    if request.engine or request.attach:
        raise InputError("An installed environment is no image.", "Drop --engine and --attach.")
    found = stage.certify_installed(
        folder,
        accelerator=request.accelerator,
        tpu=tpu,
        deadline=request.deadline,
        store=store,
        project=call.project,
    )
    return stored(found, request.require, request.copy, call.warnings, folder)


def _of_published(reference: str, request: _Request, tpu: Tpu | None, call: Call) -> CertifyResult:
    # The registry client takes long to import, and a target doesn't need it.
    from tpuenv._internal.publish import signing, verify
    from tpuenv._internal.publish.stage import attach_to_published

    if request.engine not in (None, "docker"):
        raise InputError("A published image is certified under Docker.", "Drop --engine, or name the target.")
    signer = signing.to_sign_with(call.key(request.key), request.keyless)
    image = verify.published(reference, None)
    found = stage.certify_published(
        image.reference,
        image.certificate(),
        Client(request.sudo),
        accelerator=request.accelerator,
        tpu=tpu,
        deadline=request.deadline,
    )
    result = stored(found, request.require, request.copy, call.warnings)
    attached = request.attach and result.ok
    if attached:
        attach_to_published(found, image, call.store(request.offline), signer)
    return replace(result, attached=attached, reference=str(image.reference))


def _of_target(target: str, request: _Request, tpu: Tpu | None, call: Call) -> CertifyResult:
    if request.attach or request.sudo:
        raise InputError(
            "--attach and --sudo are for a published image.",
            "`tpuenv publish` attaches a target's certificates.",
        )
    store = call.store(request.offline, request.find_links)
    lock, no_tpu = call.lock(target, request.no_tpu, store)
    accelerator, deadline, tag = request.accelerator, request.deadline, None
    needs_tpu = variants.required_by(request.require)
    with store.cache.in_use():
        if runner := _engine(request, call, store):
            variant = building.variant(lock, store, no_tpu, needs_tpu=needs_tpu)
            built = building.build(lock, store, no_tpu=variant.no_tpu)
            found = stage.certify(built, runner, accelerator=accelerator, tpu=tpu, deadline=deadline)
            tag = None if runner.name == "sandbox" else built.tag
        else:
            with store.cache.scratch() as scratch:
                install.warn_of_limits(lock, tpu)
                variant = install.variant(lock, store, no_tpu, needs_tpu=needs_tpu)
                install.lay_down(lock, scratch / "env", store, no_tpu=variant.no_tpu)
                found = stage.certify_installed(
                    scratch / "env",
                    accelerator=accelerator,
                    tpu=tpu,
                    deadline=deadline,
                    store=store,
                    project=call.project,
                )
    result = stored(found, request.require, request.copy, call.warnings)
    return replace(result, tag=tag, fallback=variant.fallback)


def _engine(request: _Request, call: Call, store: Store) -> Engine | None:
    """Gives None if the target is to be installed and certified in a temporary folder instead."""
    if request.engine or not request.adapts:
        return choice.choose(request.engine, call.project.os_path, store)
    if notebook := machine.platform():
        ui.say(f"{notebook.title()} runs no image, so the target is installed in a temporary folder")
        return None
    try:
        return choice.choose(None, call.project.os_path, store)
    except Unavailable as error:
        ui.warn(f"the target is installed in a temporary folder, and no image is certified. {error.message}")
        return None


def _check_prefix(prefix: Path, target: str | None, call: Call, store: Store) -> None:
    lock = tree.installed(prefix)
    if target and (named := call.project.target_of_image(target).name) != lock.target:
        raise InputError(f"{prefix} holds {lock.target}, not {named}.", "Drop the name, or install that one.")
    freshness.require_installed(call.project, lock, prefix, store)


def _save(found: Certificate, copy: Output | None, prefix: Path | None) -> Path:
    """A home that can't be written is no reason to lose the result, if it has another place to go."""
    try:
        path = Records().save(found)
    except OSError as error:
        if prefix and not copy:
            copy = user_files.claim(
                prefix / "tpuenv-certificate.json", written.is_certificate, False, "Move it."
            )
        if not copy:
            raise
        copy.write(files.pretty(found))
        ui.warn(
            f"{Records().root} can't be written ({error.strerror}), so the certificate is only in {copy.path}"
        )
        return copy.path.absolute()
    if copy:
        copy.write(files.pretty(found))
    return path


def stored(
    found: Certificate, required: Level, copy: Output | None, warnings: list[str], prefix: Path | None = None
) -> CertifyResult:
    """Stores a new certificate, and judges it."""
    path = _save(found, copy, prefix)
    findings = []
    if found.level == "failed":
        from tpuenv._internal.doctor import diagnosis

        findings = diagnosis.of_certificate(found)
    error = shortfall(found, required)
    return CertifyResult(certificate=found, path=path, findings=findings, error=error, warnings=warnings)
