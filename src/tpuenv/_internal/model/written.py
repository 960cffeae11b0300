"""Recognising each kind of file that tpuenv writes for a user, as long as nobody has edited it.

A format that has a place for a checksum carries one. Otherwise, and where an earlier release wrote none, a
file is known by its shape, and an edit that keeps the shape goes unseen.
"""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
import tomli
import tomli_w

from tpuenv._internal.model import certificate, manifest, os_pins
from tpuenv._internal.utils import checksums, files

STATUS_PAGE = b"<title>TPU environments: status</title>"
_STATE = r"(hardware|compiled|simulated|failed|stale|uncertified)( \(no TPU runtime\))?"
_PYLOCK_KEYS = {"lock-version", "created-by", "requires-python", "environments", "packages"}
_SBOM_KEYS = {"bomFormat", "specVersion", "version", "metadata", "components"}
_REPORT_KEYS = {"format", "outcome", "error", "tpuenv", "started", "asked", "machine", "log"}


def _object(data: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(files.as_text(data), type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError):
        return {}


def _has_same_lines(data: bytes, expected: bytes) -> bool:
    """The line ends don't count, since git may have changed them."""
    return data.splitlines() == expected.splitlines()


def is_pylock(data: bytes) -> bool:
    if b'created-by = "tpuenv"' not in data:
        return False
    if checksums.is_in(data):
        return not checksums.is_edited(data)
    try:
        table = tomli.loads(data.decode())
    except (ValueError, RecursionError):
        return False
    return table.keys() == _PYLOCK_KEYS and _has_same_lines(data, tomli_w.dumps(table).encode())


def is_sbom(data: bytes) -> bool:
    found = _object(data)
    if checksums.is_in(data):
        return "bomFormat" in found and not checksums.is_edited(data)
    return (
        found.keys() == _SBOM_KEYS
        and b'"tpuenv:layer"' in data
        and _has_same_lines(data, files.pretty(found))
    )


def is_certificate(data: bytes) -> bool:
    try:
        found = msgspec.convert(_object(data), certificate.Certificate)
    except msgspec.ValidationError:
        return False
    is_consistent = found.level == certificate.level_of(found.predicate.checks)
    return is_consistent and _object(files.pretty(found)) == _object(data)


def is_report(data: bytes) -> bool:
    keys = _object(data).keys()
    if checksums.is_in(data):
        return "outcome" in keys and not checksums.is_edited(data)
    return keys - {"certificate", "findings", "checks"} == _REPORT_KEYS


def is_status_page(data: bytes) -> bool:
    has_shape = data.startswith(b"<!doctype html>") and data.rstrip().endswith(b"</html>")
    return has_shape and STATUS_PAGE in data and not checksums.is_edited(data)


def is_badge(data: bytes) -> bool:
    has_state = re.search(rf">{_STATE}</text>\s*</g>\s*</svg>\s*\Z".encode(), data[-1000:])
    return bool(has_state) and b'id="anybadge_' in data and not checksums.is_edited(data)


def is_badge_endpoint(data: bytes, target: str, colours: Iterable[str]) -> bool:
    found = _object(data)
    if found.keys() != {"schemaVersion", "label", "message", "color"}:
        return False
    is_known = found["label"] in (target, f"{target}-no-tpu") and f"#{found['color']}" in colours
    return is_known and bool(re.fullmatch(_STATE, str(found["message"])))


def _is_record(data: bytes, model: type[msgspec.Struct], supported: int) -> bool:
    found = _object(data)
    try:
        msgspec.convert(found, model)
    except msgspec.ValidationError:
        return False
    has_keys = found.keys() <= {"checksum", *model.__struct_encode_fields__}
    return has_keys and found["format"] <= supported and not checksums.is_edited(data)


def is_manifest(data: bytes) -> bool:
    return _is_record(data, manifest.Manifest, manifest.FORMAT)


def is_os_pins(data: bytes) -> bool:
    return _is_record(data, os_pins.OsPins, os_pins.FORMAT)
