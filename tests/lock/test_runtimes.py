from pathlib import Path

import pytest
from fixtures import packages
from fixtures.world import SITE, image_files, locked, read_lock, tpuenv

from tpuenv._internal.lock import runtimes

KAGGLE = ("jax[tpu]==0.4.23", "torch_xla[tpu]==2.2.0")
NIGHTLIES = ("0.1.dev20231213", "0.1.dev20231130")


@pytest.fixture(autouse=True)
def _locked(mirror):
    locked(*KAGGLE, as_of="2024-03-19")


def drop(folder, version, name=None):
    filename, data = packages.libtpu("libtpu-nightly", version)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / (name or filename)).write_bytes(data)
    return folder


def test_without_the_bucket_the_image_is_the_named_variant():
    assert [runtime.version for runtime in read_lock().unpinned] == list(NIGHTLIES)
    assert "\nlibtpu" not in Path("lockfiles/t/requirements.txt").read_text()
    assert (
        "forbids connecting to storage.googleapis.com"
        in tpuenv("lock", "t", "--fetch-runtimes", status=3).err
    )
    built = tpuenv("build", "t", "--output", "out", "--json")
    assert built.json["name"] == "t-no-tpu" and "--fetch-runtimes" in built.err
    assert not any("libtpu" in path for path in image_files("out"))


def test_a_folder_pins_them_and_relocking_keeps_them(tmp_path):
    variant = tpuenv("build", "t", "--json").json["digest"]
    for version in NIGHTLIES:
        drop(tmp_path / "wheels", f"{version}+default")
    tpuenv("lock", "t", "--fetch-runtimes", "--find-links", tmp_path / "wheels")
    assert "unchanged" in tpuenv("lock", "t").out
    built = tpuenv("build", "t", "--output", "out", "--json").json
    assert built["name"] == "t" and built["digest"] != variant
    found = image_files("out")
    assert found[f"{SITE}/libtpu/libtpu.so"] == b"ELF 0.1.dev20231213+default"
    assert found[f"{SITE}/torch_xla/lib/libtpu.so"] == b"ELF 0.1.dev20231130+default"
    assert tpuenv("build", "t-no-tpu", "--json").json["no_tpu"]


def test_one_of_two_is_still_the_variant(tmp_path):
    tpuenv("lock", "t", "--fetch-runtimes", "--find-links", drop(tmp_path / "wheels", NIGHTLIES[0]), status=3)
    assert [runtime.framework for runtime in read_lock().unpinned] == ["torch_xla"]
    tpuenv("build", "t", "--output", "out")
    assert not any("libtpu" in path for path in image_files("out"))


def test_the_bucket_pins_them(mirror, monkeypatch):
    monkeypatch.setattr(runtimes, "BUCKETS", mirror.url)
    for version in NIGHTLIES:
        drop(mirror.root / "cloud-tpu-tpuvm-artifacts/wheels/libtpu-nightly", version)
    assert locked(*KAGGLE, "six", as_of="2024-03-19", flags=["--fetch-runtimes"]).unpinned == ()


def test_another_libtpu_under_the_right_name_is_refused(tmp_path):
    folder = drop(tmp_path / "wheels", "0.1.dev20240508", f"libtpu_nightly-{NIGHTLIES[0]}-py3-none-any.whl")
    refusal = tpuenv("lock", "t", "--fetch-runtimes", "--find-links", folder, status=2).err
    assert "it holds libtpu-nightly 0.1.dev20240508" in refusal
    assert len(read_lock().unpinned) == 2
