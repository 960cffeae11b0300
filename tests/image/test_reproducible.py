import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.certificates import Scripted
from fixtures.world import SITE, locked, tpuenv

from tpuenv._internal.build import stage
from tpuenv._internal.engines import choice
from tpuenv._internal.layers import making
from tpuenv._internal.model.manifest import Conda, Manifest, Wheel, site_packages
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files, places
from tpuenv._internal.wheel import unpack

GOLDEN = {
    "gzip": {
        "python": "sha256:f8c4bce87f7443bb253fafc5d64d1404cff592df31420bbaf61ed8f025054e7b",
        "demo": "sha256:93206a0de18f0e43db5274db41fc9d83b6f86e621a4f362bd15f3d8578db5ac0",
    },
    "zstd": {
        "python": "sha256:72b74fff05abf4a832ac0f097f453bedade90ca22ed5c4a63a72c47e9feb9e9a",
        "demo": "sha256:cf14aaab29f1e9e7abafa431768925d0d8012f2e37fe557015510da74bad62fb",
    },
}
"""When one of these changes, every user's digests change with it, and no certificate matches a rebuild."""


@pytest.mark.parametrize("compression", GOLDEN)
def test_golden_layers(tmp_path, compression):
    def pinned(kind, name, filename, data, **more):
        (tmp_path / filename).write_bytes(data)
        sha256 = files.digest(data)[7:]
        return kind(name=name, version="1", url=filename, sha256=sha256, size=len(data), layer=name, **more)

    # Stored entries and an interpreter that compiles nothing, so that the host's zlib and Python have no say.
    members = {
        "demo/a.py": "A = 1\n" * 999,
        f"demo/{'long' * 40}.txt": "é",
        "demo-1.data/scripts/s": "#!python\n",
    }
    demo = pinned(
        Wheel,
        "demo",
        *packages.wheel("demo", "1", files=members, method=0),
        destination=site_packages("3.12"),
    )
    interpreter = packages.conda_package({"bin/python": "#!/bin/sh\n", "etc/x": packages.PLACEHOLDER})
    python = pinned(Conda, "python", "python.conda", interpreter, destination="/opt/tpuenv", build="0")
    rest = {
        "format": 1,
        "inputs": {},
        "requirements_digest": "",
        "as_of": "2024-01-01",
        "named": (),
        "debs": (),
        "compression": compression,
    }
    lock = Manifest(target="t", python="3.12", accelerator="v4-8", conda=(python,), wheels=(demo,), **rest)
    store = Store(find_links=[tmp_path])
    steps = [step for step in stage.plan.steps(lock, store) if step.name in GOLDEN[compression]]
    assert {step.name: making._make(step, store.cache, unpack=False).digest for step in steps} == GOLDEN[
        compression
    ]


def test_the_surroundings_dont_reach_the_digest(mirror, tmp_path):
    locked("jax", "torch_xla", more='system-packages = ["hello"]')
    digest = tpuenv("build", "t", "--json").json["digest"]

    def elsewhere():
        os.umask(0o077)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    moved = Path.cwd().rename(tmp_path / "a folder with spaces")
    env = {"TPUENV_CACHE": str(tmp_path / "caché"), "TZ": "Asia/Tokyo", "LC_ALL": "C", "PYTHONHASHSEED": "7"}
    env |= {"SOURCE_DATE_EPOCH": "1", "PYTHONOPTIMIZE": "2"}
    command = [sys.executable, "-m", "tpuenv", "build", "t", "--json"]
    output = subprocess.check_output(command, cwd=moved, env=os.environ | env, preexec_fn=elsewhere)
    assert json.loads(output)["digest"] == digest


@pytest.fixture
def certified(mirror, monkeypatch, request):
    locked("six", more=getattr(request, "param", ""))
    monkeypatch.setattr(choice, "choose", lambda *_: Scripted())
    return tpuenv("certify", "t", "--json", "--output", "t.json").json["digest"]


def test_a_rebuild_trusts_no_cached_bytecode_and_matches(certified):
    for path in places.cache().glob("bytecode/*"):
        path.write_bytes(b"")
    for expected in (certified, "t.json"):
        assert "bit for bit" in tpuenv("build", "t", "--expect", expected, "--offline").out
    assert "No certificate" in tpuenv("build", "t", "--expect", "sha256:" + "0" * 64, status=2).err


@pytest.mark.parametrize("certified", ["", 'compression = "zstd"'], indirect=True)
def test_a_mismatch_names_the_layer_and_the_file(certified, monkeypatch):
    file = unpack.file
    monkeypatch.setattr(
        unpack,
        "file",
        lambda path, data, *mode: file(path, "other" if "six-2.0.dist-info/INST" in path else data, *mode),
    )
    (found,) = tpuenv("build", "t", "--expect", "t.json", "--json", status=1).json["differences"]
    assert found["layer"].startswith("small-") and found["file"] == f"/{SITE}/six-2.0.dist-info/INSTALLER"


def test_a_mismatch_says_when_the_lock_is_another(certified):
    locked("six", "scipy")
    assert "another lock" in tpuenv("build", "t", "--expect", "t.json", status=1).err


def test_inspect_accounts_for_every_byte_and_finds_shared_layers(mirror):
    locked("jax")
    locked("six", name="child", extends="t")
    found = tpuenv("inspect", "child", "--json").json
    assert sum(layer["size"] for layer in found["layers"]) == found["size"]
    parents = {layer["digest"] for layer in tpuenv("build", "t", "--json").json["layers"]}
    assert all(("t" in layer["shared_with"]) == (layer["digest"] in parents) for layer in found["layers"])
    assert sorted(
        tuple(layer["packages"]) for layer in found["layers"] if layer["digest"] not in parents
    ) == [(), ("six 2.0",)]
