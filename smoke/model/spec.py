"""The image's description of itself, `image.json`."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

DEFAULT_DEADLINES = {"import": 180.0, "step": 300.0, "compile": 300.0, "join": 120.0}
#: What a target may list under `checks`, beside the names of single checks.
WORKLOADS = ("bert-flax", "gemma-fsdp", "orbax")
_LIBTPUS = ("libtpu", "libtpu-nightly")


class UsageError(Exception):
    """The spec or the command line is wrong; nothing is known about the image."""


@dataclass(frozen=True)
class Accelerator:
    name: str
    hosts: int
    jax_device_count: int
    jax_local_device_count: int
    torch_xla_device_count: int | None
    device_kind: str
    pci_device_id: str
    #: The chips along each axis, such as 2x2x1.
    topology: str
    hbm_gib_per_device: int


@dataclass(frozen=True)
class Peers:
    """The workers that run the suite together."""

    workers: int
    #: HOST:PORT of worker 0. None leaves it, and this worker's number, to jax's own detection.
    coordinator: str | None = None
    worker: int | None = None


@dataclass(frozen=True)
class Spec:
    accelerator: Accelerator
    packages: Mapping[str, str]
    named: tuple[str, ...]
    #: Each framework's libtpu, or None where the image lacks it.
    runtimes: Mapping[str, str | None]
    checks: tuple[str, ...]
    deadlines: Mapping[str, float]
    #: The release of each framework's libtpu, such as "libtpu 0.0.21".
    releases: Mapping[str, str] = field(default_factory=dict)
    peers: Peers | None = None
    #: Whether this run is beside chips, real or virtual. Some stacks do nothing without them.
    has_chips: bool = False
    #: The chips are those of one virtual host, which any number of processes can use at once.
    has_virtual_chips: bool = False
    #: The path of each file that the target's `tests` names.
    tests: tuple[str, ...] = ()
    #: Each folder that it names, with the paths of all its files.
    test_folders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: The project's `python_functions` and `python_classes`, which are settings of pytest.
    test_patterns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: What the target declares and the image lacks, each with the reason.
    left_out: Mapping[str, str] = field(default_factory=dict)
    #: The named distributions that must have a module to import.
    must_import: tuple[str, ...] = ()
    #: The project's own distributions.
    own: tuple[str, ...] = ()
    #: Every accelerator of the spec's table.
    known: tuple[Accelerator, ...] = ()

    def holds(self, *distributions: str) -> bool:
        return all(normalise(name) in self.packages for name in distributions)


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def is_deadline(seconds: object) -> bool:
    return isinstance(seconds, (int, float)) and not isinstance(seconds, bool) and 0 < seconds < math.inf


def load(path: Path, accelerator: str | None = None) -> Spec:
    try:
        return parse(json.loads(path.read_bytes()), accelerator)
    except OSError as error:
        raise UsageError(f"Cannot read the spec {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(f"Cannot use the spec {path}: {error}.") from error


def parse(data: object, accelerator: str | None = None) -> Spec:
    if _field(data, "format", int) != 1:
        raise ValueError("only format 1 is understood")
    rows = _field(data, "accelerators", dict)
    name = accelerator or _field(data, "accelerator", str)
    if name not in rows:
        raise ValueError(f"it has no accelerator {name!r}, only {', '.join(rows) or 'an empty table'}")
    deadlines = {**DEFAULT_DEADLINES, **_field(data, "deadlines", dict, {})}
    if not all(map(is_deadline, deadlines.values())):
        raise ValueError("each deadline must be a positive number of seconds")
    runtimes = _field(data, "runtimes", dict, {})
    whole = Spec(
        accelerator=accelerator_from(name, rows[name]),
        packages={normalise(key): value for key, value in _field(data, "packages", dict).items()},
        named=tuple(dict.fromkeys(map(normalise, _names(data, "named")))),
        runtimes={key: _field(entry, "path", str, "") or None for key, entry in runtimes.items()},
        checks=_names(data, "checks", []),
        tests=_names(data, "tests", []),
        test_folders=_lists(data, "test_folders"),
        test_patterns=_lists(data, "test_patterns"),
        left_out=_field(data, "left_out", dict, {}),
        must_import=_names(data, "must_import", []),
        own=_names(data, "own", []),
        deadlines=deadlines,
        known=tuple(accelerator_from(*item) for item in rows.items()),
        releases={key: _release(entry) for key, entry in runtimes.items()},
    )
    # The variant without libtpu has the whole image's spec, but not the marker file of libtpu's layer.
    mark = _field(data, "libtpu_mark", str, "")
    return _without_libtpu(whole) if mark and not Path(mark).exists() else whole


def _without_libtpu(whole: Spec) -> Spec:
    return replace(
        whole,
        packages={name: version for name, version in whole.packages.items() if name not in _LIBTPUS},
        named=tuple(name for name in whole.named if name not in _LIBTPUS),
        runtimes=dict.fromkeys(whole.runtimes),
    )


def _release(runtime: object) -> str:
    return f"{_field(runtime, 'name', str, 'libtpu')} {_field(runtime, 'version', str, '')}".strip()


def accelerator_from(name: str, row: Any) -> Accelerator:
    def count(key: str) -> int:
        value: int = _field(row, key, int)
        if value < 1:
            raise ValueError(f"{key!r} must be at least 1")
        return value

    topology = _field(row, "topology", str)
    if not re.fullmatch(r"[1-9][0-9]*(x[1-9][0-9]*){1,2}", topology):
        raise ValueError("'topology' must look like 2x4 or 2x2x1")
    return Accelerator(
        name=name,
        hosts=count("hosts"),
        jax_device_count=count("jax_device_count"),
        jax_local_device_count=count("jax_local_device_count"),
        torch_xla_device_count=(
            None if row.get("torch_xla_device_count") is None else count("torch_xla_device_count")
        ),
        device_kind=_field(row, "device_kind", str),
        pci_device_id=_field(row, "pci_device_id", str),
        topology=topology,
        hbm_gib_per_device=count("hbm_gib_per_device"),
    )


def _names(data: object, key: str, default: list[str] | None = None) -> tuple[str, ...]:
    names = _field(data, key, list, default)
    if not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{key!r} must be a list of names")
    return tuple(names)


def _lists(data: object, key: str) -> dict[str, tuple[str, ...]]:
    table = _field(data, key, dict, {})
    return {name: _names(table, name) for name in table}


def _field(data: object, key: str, kind: type, default: object = None) -> Any:
    if not isinstance(data, dict):
        raise ValueError(f"expected an object that holds {key!r}")
    value = default if data.get(key) is None else data[key]
    if type(value) is not kind:
        raise ValueError(f"{key!r} is missing or is not of type {kind.__name__}")
    return value
