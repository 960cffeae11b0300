"""The Dockerfiles that tpuenv is measured against."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace
from uv import find_uv_bin

from ci import services
from ci.bench import measure
from ci.bench.measure import timed
from tpuenv._internal.build.stage import build
from tpuenv._internal.engines.driver import Docker
from tpuenv._internal.layers.plan import without_runtimes
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.model.manifest import PREFIX, Manifest, Pin
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files

_INSTALL = {
    "uv": "--mount=source=uv,target=/usr/bin/uv uv pip install --system --compile-bytecode --link-mode=copy",
    "pip": "pip install",
}

TOOLS = tuple(_INSTALL)


def _write_context(tool: str, context: Path, manifest: Manifest, base: str, files_url: str) -> None:
    """What changes least comes first, each step has a cache mount, and no tool stays in the image."""
    context.mkdir(exist_ok=True)
    cache = "--mount=type=cache,target=/root/.cache"
    torch = f"{PREFIX}/lib/python{manifest.python}/site-packages/torch"
    steps = [
        f"FROM {base}",
        "COPY conda.txt /",
        f"RUN {cache} --mount=source=micromamba,target=/usr/bin/micromamba"
        f" mkdir -p {PREFIX}/conda-meta && touch {PREFIX}/conda-meta/history"
        f" && micromamba install -y -q --always-copy -r /root/.cache/mamba -p {PREFIX} -f /conda.txt"
        f" && python -m compileall -q -j0 {torch}*; test -d {torch}/__pycache__",
        "COPY requirements.txt /",
        f"RUN {cache} {_INSTALL[tool]} --no-deps --require-hashes --no-index -f {files_url}/"
        " -r /requirements.txt",
    ]
    conda = [f"{files_url}/linux-64/{pin.filename}" for pin in manifest.conda if pin.layer != "python"]
    wheels = [f"{pin.name}=={pin.version} --hash=sha256:{pin.sha256}" for pin in manifest.wheels]
    texts = {"Dockerfile": steps, "conda.txt": ["@EXPLICIT", *conda], "requirements.txt": wheels}
    for name, lines in texts.items():
        (context / name).write_text("\n".join(lines) + "\n")
    for name, path in {"uv": find_uv_bin(), "micromamba": shutil.which("micromamba")}.items():
        if not (context / name).exists():
            shutil.copy(path or name, context / name)


def base(whole: Manifest) -> Manifest:
    """Gives the lock of a base image like `python:slim`: the OS, the interpreter and pip."""
    conda = [pin for pin in whole.conda if pin.layer == "python"]
    pip = [pin for pin in whole.wheels if pin.name == "pip"]
    return replace(whole, target="base", conda=tuple(conda), wheels=tuple(pip), runtimes=())


@contextmanager
def _served(folder: Path, pins: Iterable[Pin], store: Store) -> Iterator[str]:
    """Gives a loopback URL from which pip, uv and micromamba can all install these files."""
    files.write(folder / "noarch/repodata.json", b"{}")
    (folder / "linux-64").symlink_to(".")
    for pin in pins:
        os.link(store.fetch(pin), folder / pin.filename)
    port = services.free_port()
    server = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", str(folder), str(port)]
    with services.daemon(server, ("127.0.0.1", port)):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def builder(tool: str, name: str, *locks: Lock) -> Iterator[Callable[[Lock], float]]:
    """Gives a function that times building one of the locks in an empty engine, and pushing it as `name`.

    The base image is loaded and pushed beforehand.
    """
    store, docker, base_name = Store(), buildkit_client(), f"{name}-base"
    with (
        store.cache.scratch() as work,
        services.docker_engine() as engine,
        _served(work / "files", measure.pins(*locks), store) as files_url,
    ):
        os.environ |= {"DOCKER_HOST": engine, "DOCKER_BUILDKIT": "1"}
        Docker().load(build(base(locks[0].manifest), store))
        timed([docker, "tag", "tpuenv:base", base_name], [docker, "push", base_name])

        def push(lock: Lock) -> float:
            context = work / "context"
            _write_context(tool, context, without_runtimes(lock.manifest), base_name, files_url)
            os.sync()
            return timed([docker, "build", "--network=host", "-t", name, context], [docker, "push", name])

        yield push


def buildkit_client() -> str:
    """Finds a `docker` that can drive BuildKit. Newer clients need the buildx plug-in for that."""
    for path in (shutil.which("docker"), "/usr/bin/docker"):
        command = ["env", "DOCKER_BUILDKIT=1", str(path), "build", "--help"]
        if b"--progress" in subprocess.run(command, capture_output=True).stdout:
            return str(path)
    raise SystemExit("No docker client here can use BuildKit. Install Debian's docker.io, or buildx.")
