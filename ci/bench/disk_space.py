"""What an empty cache holds after one target is built, certified and installed."""

import json
import os
import subprocess
import tempfile
from typing import Any

from ci.bench.measure import TPUENV
from tpuenv._internal.utils import ui

TARGET = "tpu-vm-v4-no-tpu"


def _tpuenv(*arguments: str) -> Any:
    return json.loads(subprocess.run([*TPUENV, *arguments, "--json"], capture_output=True, check=True).stdout)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="tpuenv-") as work:
        os.environ |= {"TPUENV_CACHE": f"{work}/cache", "TPUENV_HOME": f"{work}/home"}
        _tpuenv("build", TARGET, "--no-load")
        image = _tpuenv("inspect", TARGET)
        print(f"The image: {ui.size(image['size'])}, and {ui.size(image['unpacked_size'])} unpacked")
        for arguments in (
            ["certify", "--engine=sandbox"],
            ["install", "--no-kernel", f"--prefix={work}/env"],
        ):
            _tpuenv(*arguments, TARGET)
            cache = _tpuenv("cache")
            areas = [f"{area['name']} {ui.size(area['size'])}" for area in cache["areas"] if area["size"]]
            print(f"After {arguments[0]}: {ui.size(cache['size'])} ({', '.join(areas)})")


if __name__ == "__main__":
    main()
