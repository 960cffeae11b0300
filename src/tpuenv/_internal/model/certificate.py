"""A certificate: an in-toto statement about one image digest on one accelerator."""

import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from tpuenv._internal.model.manifest import Name, Record, Sha256
from tpuenv._internal.utils import files
from tpuenv.errors import FaultError, InputError

FORMAT = 1
IN_PLACE = "prefix"
"""The `engine` of a certificate that is about an installed environment instead of an image."""
MAX_CHARACTERS = 32 << 20
_SKIP_HINT = "A skipped test never counts as passed: let it run, or take it out of the target's `tests`."

Level = Literal["failed", "simulated", "compiled", "hardware"]
LEVELS: tuple[Level, ...] = get_args(Level)


class Check(Struct, frozen=True, kw_only=True):
    name: str
    status: Literal["passed", "failed", "crashed", "hung", "skipped"]
    level: Literal["simulated", "compiled", "hardware"]
    """The level that the check is evidence for."""
    duration: float = 0.0
    message: str = ""
    evidence: dict[str, Any] = {}

    @property
    def broke(self) -> bool:
        return self.status not in ("passed", "skipped")


class Digests(Record, frozen=True):
    sha256: Sha256


class Subject(Record, frozen=True):
    name: str
    digest: Digests


class LayerRecord(Record, frozen=True):
    name: str
    digest: str
    diff_id: str
    size: int
    fingerprints: bytes
    """Two bytes for each file, in order: enough to say where a rebuild differs without the original."""


class Predicate(Record, frozen=True, kw_only=True):
    format: int
    target: Name
    no_tpu: bool
    accelerator: Name
    level: Level
    on_hardware: bool
    issued: Annotated[datetime.datetime, Meta(tz=True)]
    tpuenv: str
    engine: str
    engine_version: str
    lock: str
    size: int
    versions: dict[str, str]
    checks: tuple[Check, ...]
    forced: tuple[str, ...] = ()
    layers: tuple[LayerRecord, ...] = ()
    pins: str = ""
    """A digest of the lock without the project's own code, by which `status` tells which of them changed."""


class Certificate(Record, frozen=True, kw_only=True):
    type: Literal["https://in-toto.io/Statement/v1"] = msgspec.field(name="_type")
    subject: tuple[Subject]
    predicate_type: Literal["urn:tpuenv:certificate"] = msgspec.field(name="predicateType")
    predicate: Predicate

    @property
    def digest(self) -> str:
        return f"sha256:{self.subject[0].digest.sha256}"

    @property
    def name(self) -> str:
        return self.subject[0].name

    @property
    def is_of_image(self) -> bool:
        return self.predicate.engine != IN_PLACE

    @property
    def level(self) -> Level:
        return self.predicate.level


def issue(name: str, digest: str, predicate: Predicate) -> Certificate:
    return Certificate(
        type="https://in-toto.io/Statement/v1",
        subject=(Subject(name, Digests(digest.removeprefix("sha256:"))),),
        predicate_type="urn:tpuenv:certificate",
        predicate=predicate,
    )


def level_of(checks: Sequence[Check]) -> Level:
    """Gives the highest level whose checks, and those below it, all passed. Skipped is never passed."""
    reached: Level = "failed"
    # The higher levels add to `simulated`, and can't stand without it.
    if any(check.level == "simulated" for check in checks) and not any(check.broke for check in checks):
        for level in LEVELS[1:]:
            statuses = {check.status for check in checks if check.level == level}
            if "skipped" in statuses:
                break
            if statuses:
                reached = level
    return reached


def at_least(level: Level, wanted: Level) -> bool:
    return LEVELS.index(level) >= LEVELS.index(wanted)


def shortfall(found: Certificate, required: Level) -> FaultError | None:
    """Gives the error for a certificate below `required`. Every command admits an image by this rule."""
    if found.level == "failed":
        failed = f"{found.name} failed on {found.predicate.accelerator}"
        if broken := [check.name for check in found.predicate.checks if check.broke]:
            hint = "Fix the target, lock it, and certify again."
            return FaultError(f"{failed}: {', '.join(broken)}.", hint)
        return FaultError(f"{failed}: {_skipped(found, 'simulated')} was skipped.", _SKIP_HINT)
    if at_least(found.level, required):
        return None
    if found.predicate.no_tpu:
        hint = "It has no libtpu."
    elif skipped := _skipped(found, required):
        hint = f"{skipped} was skipped. {_SKIP_HINT}"
    else:
        hint = "`hardware` needs a machine with the TPU."
    return FaultError(f"{found.name} reached {found.level}, and {required} is required.", hint)


def _skipped(found: Certificate, level: Level) -> str:
    checks = found.predicate.checks
    return ", ".join(check.name for check in checks if (check.status, check.level) == ("skipped", level))


def _contradiction(found: Certificate) -> str | None:
    """Describes any claim in the certificate that no run of the suite could have made."""
    facts = found.predicate
    if facts.level != level_of(facts.checks):
        return f"claims {facts.level}, and its checks support {level_of(facts.checks)}"
    if not facts.on_hardware and any(check.level == "hardware" for check in facts.checks):
        return "has checks of level hardware, and says that it didn't run on a TPU"
    if facts.no_tpu and at_least(facts.level, "compiled"):
        return f"claims {facts.level} for an image that has no libtpu"
    return None


def decode(text: str | bytes, source: object) -> Certificate:
    try:
        data = msgspec.json.decode(text, type=dict[str, Any])
        if isinstance(predicate := data.get("predicate"), dict):
            files.check_format(predicate.get("format"), FORMAT, source)
        found = msgspec.convert(data, Certificate)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{source} is not a tpuenv certificate: {error}.", "Certify the image again."
        ) from None
    if contradiction := _contradiction(found):
        raise InputError(f"{source} {contradiction}.", "Certify the image again.")
    return found


def read(path: Path) -> Certificate:
    return decode(files.read_text(path, MAX_CHARACTERS), path)
