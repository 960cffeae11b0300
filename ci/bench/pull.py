"""A cold build and push, and then an empty engine's pull and first import, beside a Dockerfile's.

It needs root.
"""

import os
import statistics
import subprocess
import tempfile
from collections import defaultdict

import msgspec

from ci import services
from ci.bench import measure, peers
from ci.bench.measure import timed
from tpuenv._internal.engines.podman import podman_limits
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.model.manifest import Compression
from tpuenv._internal.utils import ui

REPEATS = 3
_JOB = ("python", "-c", "import jax, flax, torch_xla")
_OPTIONS = ("--rm", "--network=none", "--env=TPU_SKIP_MDS_QUERY=1", "--env=PJRT_DEVICE=CPU")


def _push_ours(lock: Lock, name: str, compression: Compression) -> float:
    manifest = msgspec.structs.replace(lock.manifest, compression=compression)
    with measure.cold_project(lock) as work:
        return measure.push(Lock(manifest, lock.body), name, work)


def _in_docker(docker: str, image: str) -> tuple[float, float]:
    with services.docker_engine() as engine:
        os.environ["DOCKER_HOST"] = engine
        os.sync()
        return timed([docker, "pull", image]), timed([docker, "run", *_OPTIONS, image, *_JOB])


def _in_podman(image: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory(prefix="engine-") as folder:
        empty = ["podman", f"--root={folder}/root", f"--runroot={folder}/run", "--storage-driver=overlay"]
        os.sync()
        try:
            pull = timed([*empty, "pull", "--tls-verify=false", image])
            return pull, timed([*empty, "run", *podman_limits(), *_OPTIONS, image, *_JOB])
        finally:
            # Podman leaves this mount, which would keep the folder from going.
            subprocess.run(["umount", f"{folder}/root/overlay"], capture_output=True)


def main() -> None:
    lock, docker = measure.committed_lock(), peers.buildkit_client()
    runs: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    with services.registry() as host:
        images = {who: f"{host}/{who}:bench" for who in ("gzip", "zstd", "uv")}
        built = {
            "gzip": _push_ours(lock, images["gzip"], "gzip"),
            "zstd": _push_ours(lock, images["zstd"], "zstd"),
        }
        with peers.builder("uv", images["uv"], lock) as push:
            built["uv"] = push(lock)
        for who, seconds in built.items():
            size = ui.size(sum(measure.layers(images[who]).values()))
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
