"""Times `tpuenv certify` on a built image."""

import json
import os
import statistics
import subprocess

from ci.bench.measure import TARGET, TPUENV, timed, watched
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.utils import parallel

REPEATS = 3


def main() -> None:
    flags = [TARGET, "--engine=sandbox", "--no-tpu"]
    with Cache().scratch() as work:
        os.environ["TPUENV_HOME"] = f"{work}/home"
        certify = [*TPUENV, "certify", *flags]
        # The first run builds and unpacks, so it doesn't count.
        timed(certify, cwd=work)
        seconds, peaks = zip(*(watched(certify, work) for _ in range(REPEATS)), strict=True)
        serial = [*TPUENV, "run", *flags, "--", "tpuenv-smoke", "--jobs=1", "--json"]
        report = json.loads(subprocess.run(serial, cwd=work, capture_output=True, check=True).stdout)
    print(f"Certifying takes {statistics.median(seconds):.1f} s, and at most {max(peaks) / 1e6:.0f} MB.")
    total = sum(check["duration"] for check in report["checks"])
    print(f"One at a time, the checks add up to {total:.1f} s. There are {parallel.cores()} cores.")


if __name__ == "__main__":
    main()
