"""`tpuenv install` beside `uv pip sync`, on a target where both install the same wheels."""

import os
import re
import shutil
import statistics
from collections import defaultdict

from msgspec.structs import replace
from uv import find_uv_bin

from ci.bench.measure import REPEATS, TPUENV, timed
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.conda.interpreter import interpreter
from tpuenv._internal.install import stage as install
from tpuenv._internal.layers import plan
from tpuenv._internal.model.project import REQUIREMENTS, Project
from tpuenv._internal.network.downloads import Store

TARGET = "jax-only"


def main() -> None:
    project, shared = Project(), Store()
    target = project.target(TARGET)
    lock, variant = plan.variant(project.lock(target), no_tpu=True)
    python, uv = interpreter(lock.conda, shared), find_uv_bin()
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    with shared.cache.scratch() as work:
        (work / "wheels").mkdir()
        for pin in (*lock.conda, *lock.wheels):
            os.link(shared.fetch(pin), work / "wheels" / pin.filename)
            os.link(shared.fetch(pin), Cache(work / "cache").path("files", pin.sha256))
        os.environ |= {"TPUENV_CACHE": f"{work}/cache", "UV_CACHE_DIR": f"{work}/uv", "UV_NO_CONFIG": "1"}
        listed = (project.lock_folder(target) / REQUIREMENTS).read_text()
        listed = re.sub(r"(?m)^libtpu==.*\n(?: .*\n)*", "", listed)
        (work / REQUIREMENTS).write_text(listed)
        venv = [uv, "venv", f"--python={python}", f"{work}/env"]
        sync = [uv, "pip", "sync", f"--python={work}/env", "--require-hashes", f"{work}/{REQUIREMENTS}"]
        sync += ["--no-index", f"-f={work}/wheels"]
        installers = {
            "tpuenv": [[*TPUENV, "install", variant, "--no-kernel", f"--prefix={work}/env"]],
            "uv": [venv, sync],
            "uv, copying": [venv, [*sync, "--link-mode=copy"]],
        }
        for _ in range(REPEATS):
            for installer, commands in installers.items():
                for cache in ("cache/trees", "uv"):
                    shutil.rmtree(work / cache, ignore_errors=True)
                # uv is handed an unpacked interpreter, so ours is unpacked too.
                install.lay_down(replace(lock, wheels=(), runtimes=()), work / "env", Store())
                shutil.rmtree(work / "env")
                for state in ("cold", "warm"):
                    os.sync()
                    seconds[installer, state].append(timed(*commands))
                    shutil.rmtree(work / "env")
    for (installer, state), found in seconds.items():
        print(f"{installer}, {state}: {statistics.median(found):.2f} s")


if __name__ == "__main__":
    main()
