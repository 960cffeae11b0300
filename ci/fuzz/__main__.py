"""Runs each harness in a process of its own, and prints how far it got and what it found."""

import argparse
import re
import resource
import subprocess
import sys
from pathlib import Path

from ci.fuzz.harnesses import BY_NAME


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(name: str, seconds: int, folder: Path) -> bool:
    """Says whether the harness ran to its end and found nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    log, before = folder / "log.txt", _cpu_seconds()
    command = [sys.executable, "-m", "ci.fuzz.worker", name, str(seconds), str(folder)]
    with log.open("wb") as output:
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    counted = re.search(rb"number_of_executed_units: (\d+)", log.read_bytes())
    executions = int(counted[1]) if counted else 0
    findings = sorted(folder.glob("findings/*.txt"))
    print(f"{name}: {executions:,} executions, {_cpu_seconds() - before:.0f} s of CPU, {len(findings)} found")
    for path in findings:
        print(f"  {path}")
    if status:
        print(f"  It ended with status {status}: see {log}")
    sys.stdout.flush()
    return not (status or findings)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ci.fuzz", description=__doc__)
    parser.add_argument("name", nargs="?", choices=BY_NAME, help="default: all, one after another")
    parser.add_argument("--seconds", type=int, default=600, help="for each harness; default: 600")
    parser.add_argument("--output", type=Path, default=Path("out/fuzz"), help="default: out/fuzz")
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("--seconds must be 1 or more")
    names = [arguments.name] if arguments.name else list(BY_NAME)
    clean = [fuzz(name, arguments.seconds, arguments.output / name) for name in names]
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
