"""A cold build and push, and then an empty engine's pull and first import, beside a Dockerfile's.

It needs root.
"""

import os
import shutil
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import msgspec

from ci import services
from ci.bench import peers
from ci.bench.measure import TPUENV, importing, layers, timed
from tpuenv._internal.build.stage import build
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.engines.driver import Docker, podman_limits
from tpuenv._internal.layers import plan
from tpuenv._internal.lock import lockfile
from tpuenv._internal.model.manifest import Compression, Manifest
from tpuenv._internal.model.project import MANIFEST, Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files, ui

TARGET = "tpu-vm-v4"
REPEATS = 3


def _push_ours(name: str, whole: Manifest, compression: Compression, store: Store) -> float:
    manifest, variant = plan.variant(whole, no_tpu=True)
    with tempfile.TemporaryDirectory(prefix="tpuenv-", dir=store.cache.path("tmp", "")) as folder:
        work = Path(folder)
        for part in ("images", "lockfiles"):
            shutil.copytree(part, work / part)
        changed = msgspec.structs.replace(whole, compression=compression)
        files.write(work / "lockfiles" / TARGET / MANIFEST, files.pretty(changed))
        for pin in (*manifest.debs, *manifest.conda, *manifest.wheels):
            os.link(store.fetch(pin), Cache(work / "cache").path("files", pin.sha256))
        os.sync()
        command = [*TPUENV, "build", variant, "--no-load", "--push", name]
        return timed(["env", f"TPUENV_CACHE={work}/cache", *command], cwd=work)


def _push_peer(name: str, manifest: Manifest, docker: str, store: Store) -> float:
    with (
        tempfile.TemporaryDirectory(prefix="tpuenv-", dir=store.cache.path("tmp", "")) as folder,
        services.docker_engine() as engine,
    ):
        os.environ |= {"DOCKER_HOST": engine, "DOCKER_BUILDKIT": "1"}
        work, base = Path(folder), f"{name}-base"
        Docker().load(build(peers.base(manifest), store))
        timed([docker, "tag", "tpuenv:base", base], [docker, "push", base])
        peers.stock(work / "files", (*manifest.conda, *manifest.wheels), store)
        with peers.served(work / "files") as files_url:
            peers.Peer("uv").write(work / "context", manifest, base, files_url)
            os.sync()
            return timed(
                [docker, "build", "--network=host", "-t", name, work / "context"], [docker, "push", name]
            )


def _in_docker(docker: str, image: str) -> tuple[float, float]:
    with services.docker_engine() as engine:
        os.environ["DOCKER_HOST"] = engine
        os.sync()
        return timed([docker, "pull", image]), timed(importing(docker, image))


def _in_podman(image: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory(prefix="engine-") as folder:
        empty = ["podman", f"--root={folder}/root", f"--runroot={folder}/run", "--storage-driver=overlay"]
        _, _, *job = importing("podman", image)
        os.sync()
        try:
            pull = timed([*empty, "pull", "--tls-verify=false", image])
            return pull, timed([*empty, "run", *podman_limits(), *job])
        finally:
            # Podman leaves this mount, which would keep the folder from going.
            subprocess.run(["umount", f"{folder}/root/overlay"], capture_output=True)


def main() -> None:
    project, store, docker = Project(), Store(), peers.buildkit_client()
    lock = lockfile.read(project, project.target(TARGET))
    assert lock
    manifest, _ = plan.variant(lock.manifest, no_tpu=True)
    runs: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    with services.registry() as host:
        images = {who: f"{host}/{who}:bench" for who in ("gzip", "zstd", "uv")}
        built = {
            "gzip": _push_ours(images["gzip"], lock.manifest, "gzip", store),
            "zstd": _push_ours(images["zstd"], lock.manifest, "zstd", store),
            "uv": _push_peer(images["uv"], manifest, docker, store),
        }
        for who, seconds in built.items():
            size = ui.size(sum(layers(images[who]).values()))
            print(f"{who}: {size}, built cold and pushed in {seconds:.1f} s", flush=True)
        for _ in range(REPEATS):
            for who, image in images.items():
                runs[who, "Podman"].append(_in_podman(image))
                # Debian's Docker is too old for zstd.
                if who != "zstd":
                    runs[who, "Docker"].append(_in_docker(docker, image))
    for (who, engine), found in runs.items():
        pull, start = map(statistics.median, zip(*found, strict=True))
        whole = statistics.median(map(sum, found))
        print(f"{who} in {engine}: {whole:.1f} s; the pull {pull:.1f} s, and the import {start:.1f} s")


if __name__ == "__main__":
    main()
