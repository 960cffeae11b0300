"""Times `nox -s build-kaggle` once, in a new clone with empty caches."""

import os
import sys
import tempfile
from pathlib import Path

from ci.bench.measure import timed


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="tpuenv-") as work:
        for variable in ("TPUENV_CACHE", "TPUENV_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR"):
            os.environ[variable] = f"{work}/{variable}"
        timed(["git", "clone", ".", f"{work}/clone"])
        timed([sys.executable, "-m", "venv", f"{work}/venv"], [f"{work}/venv/bin/pip", "install", "nox"])
        os.sync()
        command = [f"{work}/venv/bin/nox", "-s", "build-kaggle", "--", "--engine=sandbox"]
        print(f"The first run takes {timed(command, cwd=Path(work, 'clone')):.0f} s.")


if __name__ == "__main__":
    main()
