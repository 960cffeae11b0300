"""Times `tpuenv certify` on a built image, in turns for each of the git revisions that are named."""

import os
import statistics
import sys
from collections import defaultdict

from ci.bench import measure
from ci.bench.measure import TARGET, timed, watched
from tpuenv._internal.cache.directory import Cache

REPEATS = 3


def main() -> None:
    commands, runs = {}, defaultdict(list)
    with Cache().scratch() as work:
        os.environ["TPUENV_HOME"] = f"{work}/home"
        for number, revision in enumerate(sys.argv[1:] or ["HEAD"]):
            clone = measure.clone(revision, work / str(number))
            timed([clone / ".venv/bin/pip", "install", clone])
            # Each has a cache of its own, so that neither touches the other's unpacked files.
            tpuenv = ["env", f"TPUENV_CACHE={clone}-cache", f"{clone}/.venv/bin/tpuenv"]
            commands[revision] = [*tpuenv, "certify", TARGET, "--engine=sandbox", "--no-tpu"]
            # The first run builds and unpacks, so it doesn't count.
            timed(commands[revision], cwd=work)
        os.sync()
        for _ in range(REPEATS):
            for revision, command in commands.items():
                runs[revision].append(watched(command, work))
    for revision, found in runs.items():
        seconds, peaks = zip(*found, strict=True)
        print(f"{revision}: {statistics.median(seconds):.1f} s, and at most {max(peaks) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
