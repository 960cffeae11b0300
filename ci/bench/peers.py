"""The Dockerfiles that tpuenv is measured against."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from uv import find_uv_bin

from ci import services
from tpuenv._internal.model.manifest import PREFIX, Manifest, Pin
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files

_INSTALL = {
    "uv": "--mount=source=uv,target=/usr/bin/uv uv pip install --system --compile-bytecode --link-mode=copy",
    "pip": "pip install",
}


@dataclass(frozen=True)
class Peer:
    tool: str

    def write(self, context: Path, manifest: Manifest, base: str, files_url: str) -> None:
        """What changes least comes first, each step has a cache mount, and no tool stays in the image."""
        context.mkdir(exist_ok=True)
        cache = "--mount=type=cache,target=/root/.cache"
        steps = [f"FROM {base}"]
        tools = {"uv": find_uv_bin()} if self.tool == "uv" else {}
        tools["micromamba"] = shutil.which("micromamba") or "micromamba"
        torch = [f"{files_url}/linux-64/{pin.filename}" for pin in manifest.conda if pin.layer != "python"]
        (context / "conda.txt").write_text("\n".join(["@EXPLICIT", *torch]))
        steps += [
            "COPY conda.txt /",
            f"RUN {cache} --mount=source=micromamba,target=/usr/bin/micromamba"
            f" mkdir -p {PREFIX}/conda-meta && touch {PREFIX}/conda-meta/history"
            f" && micromamba install -y -q --always-copy -r /root/.cache/mamba -p {PREFIX} -f /conda.txt"
            f" && python -m compileall -q -j0 {PREFIX}/lib/python{manifest.python}/site-packages/torch*;"
            " test -d " + f"{PREFIX}/lib/python{manifest.python}/site-packages/torch/__pycache__",
        ]
        requirements = "".join(
            f"{pin.name}=={pin.version} --hash=sha256:{pin.sha256}\n" for pin in manifest.wheels
        )
        steps += [
            "COPY requirements.txt /",
            f"RUN {cache} {_INSTALL[self.tool]} --no-deps --require-hashes --no-index -f {files_url}/"
            " -r /requirements.txt",
        ]
        (context / "requirements.txt").write_text(requirements)
        (context / "Dockerfile").write_text("\n".join(steps) + "\n")
        for name, path in tools.items():
            if not (context / name).exists():
                shutil.copy(path, context / name)


PEERS = [Peer("uv"), Peer("pip")]


def base(whole: Manifest) -> Manifest:
    """What `python:slim` is to a Dockerfile: the OS, the interpreter and pip."""
    conda = [pin for pin in whole.conda if pin.layer == "python"]
    pip = [pin for pin in whole.wheels if pin.name == "pip"]
    return replace(whole, target="base", conda=tuple(conda), wheels=tuple(pip), runtimes=())


def stock(folder: Path, pins: Iterable[Pin], store: Store) -> None:
    """Makes a folder of downloads that pip, uv and micromamba can all install from."""
    files.write(folder / "noarch/repodata.json", b"{}")
    (folder / "linux-64").symlink_to(".")
    for name, pin in {pin.filename: pin for pin in pins}.items():
        os.link(store.fetch(pin), folder / name)


@contextmanager
def served(folder: Path) -> Iterator[str]:
    """Gives the folder's URL on loopback."""
    port = services.free_port()
    server = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", str(folder), str(port)]
    with services.daemon(server, ("127.0.0.1", port)):
        yield f"http://127.0.0.1:{port}"


def buildkit_client() -> str:
    """A `docker` that can drive BuildKit: newer clients need the buildx plug-in for that."""
    for path in (shutil.which("docker"), "/usr/bin/docker"):
        command = ["env", "DOCKER_BUILDKIT=1", str(path), "build", "--help"]
        if b"--progress" in subprocess.run(command, capture_output=True).stdout:
            return str(path)
    raise SystemExit("No docker client here can use BuildKit. Install Debian's docker.io, or buildx.")
