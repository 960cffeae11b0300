"""How a build grows with the number of pins and with the largest wheel, on made-up wheels."""

import random
import zipfile
from pathlib import Path

from msgspec.structs import replace

from ci.bench.measure import TPUENV, watched
from tpuenv._internal.lock import freshness, layers, requirements_txt
from tpuenv._internal.model import os_pins
from tpuenv._internal.model.manifest import Manifest, Wheel, site_packages
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.settings import PYPI_FILES
from tpuenv._internal.utils import files

PINS = (100, 1000)
HUGE = 2_000_000_000
_MODULE = "".join(f"def f{n}(x):\n    return [x + {n} for _ in range({n})]\n" for n in range(100))


def _wheel(name: str, data_size: int, folder: Path, python: str, store: Store) -> Wheel:
    path, noise = folder / f"{name}-1-py3-none-any.whl", random.Random(name)
    with zipfile.ZipFile(
        path, "w", zipfile.ZIP_DEFLATED, compresslevel=0 if data_size >= HUGE else 6
    ) as archive:
        archive.writestr(f"{name}-1.dist-info/RECORD", "")
        archive.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        for number in range(10):
            archive.writestr(f"{name}/m{number}.py", _MODULE)
        with archive.open(f"{name}/data", "w", force_zip64=True) as stream:
            for start in range(0, data_size, files.CHUNK):
                stream.write(noise.randbytes(min(files.CHUNK, data_size - start)))
    sha256, size = store.add(path)
    path.unlink()
    # With this address it counts as a public package, which isn't searched for secrets.
    url = f"{PYPI_FILES}/packages/{path.name}"
    return Wheel(name=name, version="1", url=url, sha256=sha256, size=size, destination=site_packages(python))


def measure(base: Manifest, folder: Path, store: Store) -> list[str]:
    """Builds each set of wheels on top of `base`, whose layers are cached, and gives a table's lines."""
    (folder / "images").mkdir(parents=True)
    (folder / "images/scale.toml").write_text(f'python = "{base.python}"\naccelerator = "{base.accelerator}"')
    project = Project(folder)
    inputs = freshness.inputs(project.target("scale"), None, os_pins.read(project.os_path).digest)
    base = replace(base, target="scale", inputs=inputs, requirements_digest=requirements_txt.digest(""))
    cases = {f"{count} pins": [(f"p{count}x{n}", 100_000) for n in range(count)] for count in PINS}
    lines = []
    for title, wanted in (cases | {"one 2 GB wheel": [("huge", HUGE)]}).items():
        wheels = layers.assign(
            [_wheel(name, size, folder, base.python, store) for name, size in wanted], "scale"
        )
        files.write(folder / "lockfiles/scale/manifest.json", files.pretty(replace(base, wheels=wheels)))
        seconds, peak = watched([*TPUENV, "build", "scale", "--no-load", "--offline"], folder)
        count = len({wheel.layer for wheel in wheels})
        lines.append(f"| {title} | {count} | {seconds:.1f} s | {peak / 1e6:.0f} MB |")
    return ["| made-up wheels | their layers | build | peak memory |", "| --- | --- | --- | --- |", *lines]
