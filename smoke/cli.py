"""The `tpuenv-smoke` command."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from .harness import rendezvous, runner
from .judging import causes
from .model import spec, topology
from .model.machine import CHIPS_PER_HOST, Machine, declared_slice, described
from .model.report import Mode, Report


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise spec.UsageError(message)


def main(argv: Sequence[str] | None = None, machine: Machine | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    # Probes have their own process groups, so `docker stop` must unwind this process to reach them.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options = _parser().parse_args(arguments)
        with contextlib.redirect_stdout(sys.stderr):
            report = _run(options, machine or Machine())
    except spec.UsageError as error:
        print(f"tpuenv-smoke: {error}", file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"format": 1, "error": str(error)}))
        return 2
    finally:
        signal.signal(signal.SIGTERM, previous)
    print(json.dumps(report.as_json()) if options.json else report.as_text())
    return report.exit_status()


def _run(options: argparse.Namespace, machine: Machine) -> Report:
    image = spec.load(options.spec, options.accelerator)
    if options.deadline is not None:
        if not spec.is_deadline(options.deadline):
            raise spec.UsageError("--deadline must be a positive number of seconds.")
        image = replace(image, deadlines=dict.fromkeys(image.deadlines, options.deadline))
    mode = _detect(machine) if options.mode == "auto" else options.mode
    variables, doubt = {}, None
    if mode == "hardware":
        variables = described(machine.metadata(os.environ), os.environ)
        # The probes' variables follow from ours, and must keep a probe to one of several slices.
        if slices := variables.get("MEGASCALE_NUM_SLICES"):
            os.environ["MEGASCALE_NUM_SLICES"] = slices
        declared = declared_accelerator(image.known, machine, variables)
        image = replace(image, accelerator=_accelerator(options, image.accelerator, declared))
        doubt = _doubt(image.accelerator, declared, machine, variables)
    image = replace(image, peers=_peers(options, image, mode, variables), has_chips=mode == "hardware")
    is_virtual = image.has_chips and not image.peers and "TPUENV_VIRTUAL_TPU" in os.environ
    image = replace(image, has_virtual_chips=is_virtual)
    return runner.run(image, mode, machine, options.only, _jobs(options, image), doubt)


def _jobs(options: argparse.Namespace, image: spec.Spec) -> int:
    if options.jobs is not None and options.jobs < 1:
        raise spec.UsageError("--jobs must be at least 1.")
    # The hosts of a slice wait for each other, so all must run the same check at the same time.
    return 1 if image.peers else options.jobs or runner.checks_at_once()


def _accelerator(
    options: argparse.Namespace, expected: spec.Accelerator, declared: spec.Accelerator | None
) -> spec.Accelerator:
    """Prefers the slice that the machine declares to the target's, but not to `--accelerator`."""
    if declared is None or (options.accelerator and declared.name != expected.name):
        return expected
    if declared.name != expected.name:
        print(f"This machine is a {declared.name}, not a {expected.name}: expecting that.", file=sys.stderr)
    return declared


def declared_accelerator(
    known: Sequence[spec.Accelerator], machine: Machine, variables: Mapping[str, str]
) -> spec.Accelerator | None:
    sizes = {row.name: math.prod(topology.sides(row)) for row in known}
    if not (found := declared_slice(machine.generation(), machine.chip_count(), sizes, variables)):
        return None
    name, hosts = found
    row = next(row for row in known if row.name == name)
    # Eight chips may be on one host or on two.
    return replace(row, hosts=hosts, jax_local_device_count=row.jax_device_count // hosts)


def _doubt(
    expected: spec.Accelerator,
    declared: spec.Accelerator | None,
    machine: Machine,
    variables: Mapping[str, str],
) -> causes.Doubt | None:
    """Says why libtpu may find another slice than the expected one, if it may."""
    if (slices := variables.get("MEGASCALE_NUM_SLICES", "1")) != "1":
        reason = f"This is one of {slices} slices, and libtpu may join them all."
        return causes.Doubt(reason, "Certify on a slice that was created by itself.")
    if declared is None and machine.chip_count() == CHIPS_PER_HOST:
        return causes.Doubt("Neither this host's variables nor its metadata name a known slice.")
    if declared and declared.name != expected.name:
        return causes.Doubt(f"This machine is a {declared.name}.")
    return None


def _declared_peers(hosts: int, variables: Mapping[str, str]) -> spec.Peers:
    """Gives the hosts with their meeting point, if the machine lists them all and says which it is."""
    names, worker = variables.get("TPU_WORKER_HOSTNAMES", "").split(","), variables.get("TPU_WORKER_ID", "")
    if len(names) != hosts or worker not in map(str, range(hosts)):
        return spec.Peers(hosts)
    first = names[0].partition(":")[0].strip()
    return spec.Peers(hosts, f"{first}:{rendezvous.PORT}", int(worker))


def _peers(
    options: argparse.Namespace, image: spec.Spec, mode: Mode, variables: Mapping[str, str]
) -> spec.Peers | None:
    hosts = image.accelerator.hosts
    if options.coordinator is None and options.worker is None:
        return _declared_peers(hosts, variables) if mode == "hardware" and hosts > 1 else None
    if hosts == 1:
        raise spec.UsageError(f"{image.accelerator.name} has one host: name a slice with --accelerator.")
    if not re.fullmatch(r"\S+:[0-9]{1,5}", options.coordinator or "") or options.worker not in range(hosts):
        raise spec.UsageError(f"Give --coordinator HOST:PORT together with --worker, from 0 to {hosts - 1}.")
    return spec.Peers(hosts, options.coordinator, options.worker)


def _detect(machine: Machine) -> Mode:
    if machine.has_tpu():
        return "hardware"
    if machine.chips():
        print(f"This machine has a TPU. {causes.NO_NODES} Simulating.", file=sys.stderr)
    return "simulated"


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tpuenv-smoke",
        description="Check that this environment's frameworks import, find their devices and train.",
        epilog="Exit status: 0 all passed, 1 a check did not pass, 2 bad usage or spec, "
        "3 the TPU is busy or a host is missing.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    beside = Path(__file__).parents[1] / "image.json"
    add("--json", action="store_true", help="print the report as one JSON object")
    add("--spec", type=Path, default=beside, metavar="FILE", help="the image's spec (default: its own)")
    add("--accelerator", metavar="TYPE", help="default: the one that the machine declares, or the target's")
    modes = ("auto", "simulated", "hardware")
    add("--mode", choices=modes, default="auto", help="auto uses a TPU when one is visible")
    add("--only", action="append", default=[], metavar="PATTERN", help="run matching checks; repeatable")
    add("--deadline", type=float, metavar="SECONDS", help="override every check's deadline")
    add("--jobs", type=int, metavar="N", help="checks at once; default: as many as cores and memory allow")
    add("--coordinator", metavar="HOST:PORT", help="where worker 0 listens; a TPU slice finds it by itself")
    add("--worker", type=int, metavar="N", help="this worker's number, from 0")
    return parser
