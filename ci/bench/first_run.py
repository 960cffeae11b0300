"""Times `nox -s build-kaggle` in a new clone with empty caches, once for each git revision that is named."""

import os
import sys
import tempfile
from pathlib import Path

from ci.bench import measure
from ci.bench.measure import timed


def _seconds(revision: str) -> float:
    with tempfile.TemporaryDirectory(prefix="tpuenv-") as work:
        for variable in ("TPUENV_CACHE", "TPUENV_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR"):
            os.environ[variable] = f"{work}/{variable}"
        clone = measure.clone(revision, Path(work, "clone"))
        timed([clone / ".venv/bin/pip", "install", "nox"])
        os.sync()
        return timed([clone / ".venv/bin/nox", "-s", "build-kaggle", "--", "--engine=sandbox"], cwd=clone)


def main() -> None:
    for revision in sys.argv[1:] or ["HEAD"]:
        print(f"{revision}: {_seconds(revision):.0f} s", flush=True)


if __name__ == "__main__":
    main()
