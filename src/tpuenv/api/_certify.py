"""`certify`."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from tpuenv._internal.build import stage as building
from tpuenv._internal.certify import stage
from tpuenv._internal.certify.records import Records
from tpuenv._internal.conda.interpreter import require_linux
from tpuenv._internal.engines import choice
from tpuenv._internal.engines.base import Engine, Unavailable
from tpuenv._internal.engines.driver import Docker
from tpuenv._internal.install import stage as install
from tpuenv._internal.layers import variants
from tpuenv._internal.lock import freshness
from tpuenv._internal.model import accelerators, machine, written
from tpuenv._internal.model.certificate import Certificate, Check, Level, shortfall
from tpuenv._internal.model.finding import Finding
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.options.images import CertifyOptions
from tpuenv._internal.prefix import tree
from tpuenv._internal.utils import files, ui, user_files
from tpuenv._internal.utils.user_files import Output
from tpuenv.api._call import Call, calling, takes
from tpuenv.api._certified import Certified
from tpuenv.errors import InputError

__all__ = ["Certificate", "CertifyResult", "Check", "Level", "certify"]

_REPORTED = ("target", "engine", "require", "accelerator", "simulate", "deadline", "no_tpu", "offline")
"""The options that a report records."""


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


@takes(CertifyOptions)
def certify(options: CertifyOptions, call: Call) -> CertifyResult:
    """Runs the smoke suite in an image or an installed environment, and stores the certificate.

    With `report` and no target, the shipped target that fits this machine is certified. With `report`, a
    target is installed in a temporary folder on Kaggle and Colab, and where no engine works.
    """
    copy = None
    if options.output is not None:
        copy = user_files.claim(call.path(options.output), written.is_certificate, options.overwrite)
    if options.report is None:
        return _certify(options, copy, call)
    from tpuenv._internal.certify import field_report

    path = call.path(options.report).absolute()
    if copy and tree.located(copy.path) == tree.located(path):
        raise InputError("--report and --output name the same file.", "The report holds the certificate.")
    summary = {name: getattr(options, name) for name in _REPORTED} | {"in_prefix": options.prefix is not None}
    # The inner call sends its progress to the report, and turns an OSError into an error that it can record.
    with (
        field_report.recording(path, summary, call.cache, options.overwrite) as recorded,
        calling(options.project, options.cache, recorded.log) as inner,
    ):
        result = _certify(options, copy, inner)
        recorded.add_result(result.certificate, result.findings, result.error)
    call.warnings.extend(inner.warnings)
    return replace(result, report=path)


def _certify(options: CertifyOptions, copy: Output | None, call: Call) -> CertifyResult:
    require_linux("Certifying")
    if (options.key or options.keyless) and not options.attach:
        raise InputError(
            "Only an attached certificate is signed.", "Add --attach, or sign with `tpuenv publish`."
        )
    if options.accelerator:
        accelerators.find(options.accelerator)
    tpu = None if options.simulate else machine.detect()
    if options.prefix is not None:
        return _of_prefix(tree.located(call.path(options.prefix)), options, copy, tpu, call)
    if not options.target and options.report is None:
        raise InputError("There is nothing to certify.", "Name a target, a published image or a --prefix.")
    target = options.target or install.fitting_target(machine.detect())
    if "/" in target:
        return _of_published(target, options, copy, tpu, call)
    return _of_target(target, options, copy, tpu, call)


def _of_prefix(
    folder: Path, options: CertifyOptions, copy: Output | None, tpu: Tpu | None, call: Call
) -> CertifyResult:
    store = call.store(options.offline, options.find_links)
    _check_prefix(folder, options.target, call, store)
    if options.engine or options.attach:
        raise InputError("An installed environment is no image.", "Drop --engine and --attach.")
    found = stage.certify_installed(
        folder,
        accelerator=options.accelerator,
        tpu=tpu,
        deadline=options.deadline,
        store=store,
        project=call.project,
    )
    return stored(found, options.require, copy, call, folder)


def _of_published(
    reference: str, options: CertifyOptions, copy: Output | None, tpu: Tpu | None, call: Call
) -> CertifyResult:
    # The registry client takes long to import, and a target doesn't need it.
    from tpuenv._internal.publish import signing, verify
    from tpuenv._internal.publish.stage import attach_to_published

    if options.engine not in (None, "docker"):
        raise InputError("A published image is certified under Docker.", "Drop --engine, or name the target.")
    signer = signing.to_sign_with(call.key(options.key), options.keyless)
    image = verify.published(reference, None)
    found = stage.certify_published(
        image.reference,
        image.certificate(),
        Docker(options.sudo),
        call.store(options.offline, options.find_links),
        accelerator=options.accelerator,
        tpu=tpu,
        deadline=options.deadline,
    )
    result = stored(found, options.require, copy, call)
    attached = options.attach and result.ok
    if attached:
        attach_to_published(found, image, call.store(options.offline), signer)
    return replace(result, attached=attached, reference=str(image.reference))


def _of_target(
    target: str, options: CertifyOptions, copy: Output | None, tpu: Tpu | None, call: Call
) -> CertifyResult:
    if options.attach or options.sudo:
        raise InputError(
            "--attach and --sudo are for a published image.",
            "`tpuenv publish` attaches a target's certificates.",
        )
    store = call.store(options.offline, options.find_links)
    lock, no_tpu = call.lock(target, options.no_tpu, store)
    accelerator, deadline, tag = options.accelerator, options.deadline, None
    needs_tpu = variants.required_by(options.require)
    with store.cache.in_use():
        if runner := _engine(options, call, store):
            variant = building.variant(lock, store, no_tpu, needs_tpu=needs_tpu)
            built = building.build(lock, store, no_tpu=variant.no_tpu, unpack=runner.name == "sandbox")
            found = stage.certify(
                built, runner, store, call.project, accelerator=accelerator, tpu=tpu, deadline=deadline
            )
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
    result = stored(found, options.require, copy, call)
    return replace(result, tag=tag, fallback=variant.fallback)


def _engine(options: CertifyOptions, call: Call, store: Store) -> Engine | None:
    """Gives None if the target is to be installed and certified in a temporary folder instead."""
    if options.engine or options.report is None:
        return choice.choose(options.engine, call.project.os_path, store)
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
    """Stores a certificate. If TPUENV_HOME can't be written, `copy` or the prefix keeps it instead."""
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
    found: Certificate, required: Level, copy: Output | None, call: Call, prefix: Path | None = None
) -> CertifyResult:
    """Stores a new certificate, and judges it."""
    path = _save(found, copy, prefix)
    findings = []
    if found.level == "failed":
        from tpuenv._internal.doctor import diagnosis

        findings = diagnosis.of_certificate(found)
    error = shortfall(found, required)
    return CertifyResult(certificate=found, path=path, findings=findings, error=error, warnings=call.warnings)
