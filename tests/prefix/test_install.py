import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.machines import record
from fixtures.world import locked, read_lock, tpuenv
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.conda.unpack import relocate
from tpuenv._internal.install import stage as install
from tpuenv._internal.layers.variants import Variant
from tpuenv._internal.model import machine, project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import checking, place
from tpuenv._internal.utils import places

SITE = f"lib/python{packages.PYTHON}/site-packages"


@pytest.fixture(autouse=True)
def _target(request):
    if "mirror" in request.fixturenames:
        files = {"tool.py": "", "tool-1.0.data/scripts/where": "#!python\nimport sys; print(sys.argv[1])"}
        packages.publish(request.getfixturevalue("mirror").root, packages.wheel("tool", "1.0", files=files))
        locked("tool", "six<2")


def put(prefix, *flags, status=0):
    return tpuenv("install", "t", "--prefix", prefix, "--no-kernel", *flags, status=status)


def contents(root):
    """The record is left out, since a bundle's doesn't say what it was made from."""
    paths = [path for path in Path(root).rglob("*") if path.is_file() and path.name != "record.json"]
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


@pytest.mark.parametrize("name", ["env", "my env", "x" * 90])
def test_files_name_their_own_folder_and_the_cache_stays_as_it_was(mirror, name):
    put("first")
    put(name)
    for prefix in map(Path.resolve, (Path("first"), Path(name))):
        assert (prefix / SITE).with_name("where.py").read_text() == f"PREFIX = '{prefix}'\n"
        assert subprocess.check_output([prefix / "bin/where", "a b"]) == b"a b\n"
        assert json.loads((prefix / "share/tpuenv/image.json").read_text())["target"] == "t"


def test_a_failed_install_leaves_the_old_one_and_a_good_one_replaces_it(mirror, monkeypatch):
    put("env")
    before = contents("env")
    locked("six>=2")
    with monkeypatch.context() as patch:
        patch.setattr(place, "relocate", lambda *_: (_ for _ in ()).throw(OSError(errno.ENOSPC, "full")))
        put("env", status=3)
    assert contents("env") == before and not list(Path().glob("**/.*tpuenv*"))
    put("env")
    assert [path.name for path in Path("env", SITE).glob("[st]*-*.dist-info")] == ["six-2.0.dist-info"]


def test_what_is_not_ours_is_never_replaced(mirror):
    assert "didn't make it" in put("images", status=2).err and Path("images/t.toml").exists()
    assert "can't hold" in put("it's", status=2).err


def test_a_bundle_installs_the_same_files_with_nothing_but_python(mirror, tmp_path):
    put("env")
    expected = contents("env")
    tpuenv("export", "t", "--format=bundle", "--no-kernel", "--output", "bundle")
    for path in ("env", places.cache(), mirror.root):
        shutil.rmtree(path)
    command = [sys.executable, "-IS", "bundle/install.py", "--prefix", "env"]
    subprocess.run(command, check=True)
    assert contents("env") == expected
    checking.require_unchanged(Path("env").absolute(), read_lock(), Store())
    for name in ("part-0.tpuenv", "bundle.json"):
        Path("bundle", name).write_bytes(b"cut")
        assert f"{name} is damaged" in subprocess.run(command, capture_output=True, text=True).stderr
        assert contents("env") == expected


def test_a_changed_environment_gets_no_certificate(mirror):
    put("env")
    shutil.rmtree(f"env/{SITE}/six-1.0.dist-info")
    assert "six is gone" in tpuenv("certify", "--prefix", "env", status=1).err
    assert "not an environment" in tpuenv("certify", "--prefix", "images", status=2).err


@pytest.mark.parametrize(
    ("platform", "generation", "name"),
    [
        ("kaggle", "v5litepod", "kaggle-latest"),
        ("kaggle", "v3", "kaggle-2024-03"),
        ("colab", "v6e", "tpu-vm-v6e"),
    ],
)
def test_the_target_that_fits(platform, generation, name):
    assert project.best_lock(project.shipped_locks(), platform, generation).target == name


def test_a_target_for_one_stack_is_no_default():
    locks = [lock for lock in project.shipped_locks() if lock.target in ("vllm-tpu", "colab")]
    assert project.best_lock(locks, None, "v6e").target == "colab"


def test_the_chip_chooses_and_warns_and_so_does_a_kernel_that_holds_it(folder, monkeypatch):
    assert "no TPU to choose" in tpuenv("install", "--prefix", "env", status=2).err
    tpu = machine.detect(record(folder / "root", "v5litepod-8"))
    monkeypatch.setattr(machine, "detect", lambda: tpu)
    monkeypatch.setattr(machine.Tpu, "holders", lambda _: {os.getppid(): "python"})
    monkeypatch.setattr(install, "variant", lambda *_, **__: Variant(no_tpu=False))
    monkeypatch.setattr(install, "lay_down", lambda lock, *_, **__: lock.target)
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    ran = tpuenv("install", "--prefix", "env", "--json")
    assert ran.json["name"] == "kaggle-latest" and "a notebook's kernel holds the TPU" in ran.err
    assert (
        "is for a v3-8, and this machine has 8 v5litepod chips"
        in tpuenv("install", "kaggle", "--prefix=env").err
    )


@given(st.lists(st.sampled_from([b"/placeholder", b"\0", b"/lib", b":"])).map(b"".join))
def test_a_binary_is_relocated_as_in_an_image(data):
    assert place.relocated(data, Path("/new"), "/placeholder", "binary") == b"".join(
        relocate([data], b"/placeholder", b"/new")
    )
