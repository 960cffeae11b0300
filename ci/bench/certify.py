"""`tpuenv certify` on a built image, beside the first release."""

import json
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from ci.bench.measure import BASELINE, TPUENV, export, watched
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.utils import parallel

TARGET = "tpu-vm-v4"
REPEATS = 3


def main() -> None:
    flags = [TARGET, "--engine=sandbox", "--no-tpu"]
    runs: dict[str, list[tuple[float, int]]] = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="tpuenv-", dir=Cache().path("tmp", "")) as name:
        work = Path(name)
        export(BASELINE, work / "release")
        os.environ["TPUENV_HOME"] = f"{work}/home"
        # The release unpacks its image in its own way, so it has its own cache.
        old = ["env", f"PYTHONPATH={work}/release/src", f"TPUENV_CACHE={work}/cache", *TPUENV]
        commands = {BASELINE: [*old, "certify", *flags], "today": [*TPUENV, "certify", *flags]}
        for turn in range(1 + REPEATS):
            for who, command in commands.items():
                measured = watched(command, work)
                # The first turn builds and unpacks.
                if turn:
                    runs[who].append(measured)
        serial = [*TPUENV, "run", *flags, "--", "tpuenv-smoke", "--jobs=1", "--json"]
        report = json.loads(subprocess.run(serial, cwd=work, capture_output=True, check=True).stdout)
    for who, found in runs.items():
        seconds, peaks = zip(*found, strict=True)
        print(f"{who}: {statistics.median(seconds):.1f} s, at most {max(peaks) / 1e6:.0f} MB")
    total = sum(check["duration"] for check in report["checks"])
    print(f"One at a time, today's checks add up to {total:.1f} s. There are {parallel.cores()} cores.")


if __name__ == "__main__":
    main()
