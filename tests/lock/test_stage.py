import json
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from fixtures import debian, packages
from fixtures.world import locked, read_lock, tpuenv, write_target

pytestmark = pytest.mark.usefixtures("mirror")
REQUIREMENTS = Path("lockfiles/t/requirements.txt")
MANIFEST = Path("lockfiles/t/manifest.json")


def test_the_date_holds_for_wheels_and_the_interpreter():
    old, new = locked("six", as_of="2024-12-31"), locked("six", name="u", as_of="2025-06-01")
    assert (old.versions["six"], old.interpreter.version) == ("1.0", f"{packages.PYTHON}.1")
    assert (new.versions["six"], new.interpreter.version) == ("2.0", f"{packages.PYTHON}.2")


def test_a_wheel_added_to_an_old_release_after_the_date_is_not_chosen(mirror):
    packages.publish(
        mirror.root, packages.wheel("six", "1.0", tag="py3-none-manylinux1_x86_64"), "2025-01-01"
    )
    assert locked("six", as_of="2024-12-31").wheels[-1].filename == "six-1.0-py3-none-any.whl"
    assert locked("six<2", name="u").wheels[-1].filename == "six-1.0-py3-none-manylinux1_x86_64.whl"


def test_relocking_keeps_pins_until_they_are_upgraded():
    locked("six", as_of="2024-02-01")
    kept = locked("six", "scipy")
    assert (kept.versions["six"], kept.interpreter.version[-2:]) == ("1.0", ".1")
    changes = tpuenv("lock", "t", "--upgrade-package", "SIX", "--json").json["targets"][0]["changes"]
    assert changes == [{"name": "six", "from": "1.0", "to": "2.0"}]
    assert locked("six", flags=["--upgrade"]).interpreter.version.endswith(".2")


def test_an_earlier_date_moves_pins_back_and_stays():
    locked("six")
    assert locked("six", flags=["--as-of", "2024-06-01"]).versions["six"] == "1.0"
    assert "unchanged" in tpuenv("lock", "t").out
    assert str(read_lock().as_of) == "2024-06-01"


def test_upgrading_one_of_a_matched_set_moves_the_set():
    locked("jax", "torch_xla", as_of="2025-09-12")
    lock = locked("jax", "torch_xla", flags=["-P", "jax"])
    assert [lock.versions[name] for name in ("jaxlib", "libtpu", "torch")] == ["0.7.2", "0.0.23", "2.8.0"]


def test_nothing_of_the_machine_reaches_a_lock(mirror, tmp_path, monkeypatch):
    name, data = packages.wheel("six", "9.0")
    (tmp_path / name).write_bytes(data)
    (tmp_path / "constraints.txt").write_text("six<2")
    for tool in ("PIP", "UV"):
        monkeypatch.setenv(f"{tool}_FIND_LINKS", str(tmp_path))
        monkeypatch.setenv(f"{tool}_CONSTRAINT", str(tmp_path / "constraints.txt"))
    monkeypatch.setenv("PIP_INDEX_URL", mirror.url.replace("//", "//me:secret@") + "/simple")
    assert locked("six").versions["six"] == "2.0"
    text = MANIFEST.read_text() + REQUIREMENTS.read_text()
    assert not any(word in text for word in ("127.0.0.1", "secret", str(tmp_path)))


def test_pip_takes_the_requirements_unchanged(tmp_path):
    locked("jax[tpu]", "torch_xla[tpu]")
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--require-hashes",
        "-r",
        REQUIREMENTS,
        "--no-cache-dir",
    ]
    subprocess.run([*command, "--target", tmp_path / "site"], check=True, capture_output=True)
    assert (tmp_path / "site/libtpu/libtpu.so").read_text() == "ELF 0.0.23"
    assert "conda-forge" in REQUIREMENTS.read_text() and "torch_xla/lib/libtpu.so" in REQUIREMENTS.read_text()


def test_conda_forges_torch_replaces_cuda_and_nothing_else():
    lock = locked("torch==2.9.1")
    assert [pin.name for pin in lock.conda] == ["libtorch", "libzlib", "python", "pytorch"]
    assert [wheel.name for wheel in lock.wheels] == ["pip", "pytest", "sympy"]
    assert "nvidia-cublas-cu12==" in REQUIREMENTS.read_text()
    assert "nvidia-cublas-cu12" in locked("torch==2.9.1", more='torch-source = "pypi"').versions


def test_torch_comes_from_pypi_when_conda_forge_lacks_part_of_the_set():
    write_target("t", "torch==2.9.1", "torchvision")
    assert "takes PyPI's" in tpuenv("lock", "t").err
    assert "torch" in {wheel.name for wheel in read_lock().wheels}
    write_target("t", "torch==2.9.1", "torchvision", more='torch-source = "conda-forge"')
    assert "torchvision 0.24.1" in tpuenv("lock", "t", status=1).err


def test_check_needs_no_network_and_names_what_moved(mirror):
    write_target("t", "six")
    assert "no lock" in tpuenv("lock", "t", "--check", status=1).out
    locked("six")
    mirror.requests.clear()
    for path in (MANIFEST, REQUIREMENTS):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    write_target("t", "SIX", more='# a comment\ndescription = "new words"')
    tpuenv("lock", "t", "--check")
    write_target("t", "six", more='[env]\nA = "1"')
    assert tpuenv("lock", "--check", "--json", status=1).json["targets"][0]["problems"] == ["`env` changed"]
    write_target("t", "six")
    REQUIREMENTS.write_bytes(REQUIREMENTS.read_bytes().replace(b"six==2.0", b"six==1.0"))
    assert "requirements.txt was edited" in tpuenv("lock", "t", "--check", status=1).out
    assert mirror.requests == []
    tpuenv("lock", "t")
    assert read_lock().versions["six"] == "2.0"


def test_a_child_starts_from_its_parents_lock():
    locked("six", name="a", as_of="2024-02-01")
    parent = locked("six", "jax==0.6.2", name="a")
    child = locked("flax", "jax", extends="a")
    assert child.versions == parent.versions | {"flax": "0.8.2"}
    assert set(parent.wheels) < set(child.wheels) and child.as_of == parent.as_of
    write_target("a", "six>1", "jax==0.6.2")
    assert "Run `tpuenv lock a` first" in tpuenv("lock", "t", status=2).err
    tpuenv("lock", "a")
    assert "parent's lock" in tpuenv("lock", "t", "--check", status=1).out
    assert locked("flax", "jax", extends="a").versions["six"] == "2.0"


def test_upgrading_the_os_makes_other_locks_stale(mirror):
    locked("six", name="u")
    assert "hello" in {deb.name for deb in locked("six", more='system-packages = ["hello"]').debs}
    newer = debian.Package(debian.BASE[0].name, "99", debian.BASE[0].fields, debian.BASE[0].files)
    debian.write_archive(mirror.root, "debian-security", (*debian.SECURITY, newer))
    tpuenv("lock", "t", "--upgrade-os")
    assert (newer.name, "99") in {(deb.name, deb.version) for deb in read_lock().debs}
    assert "OS pins" in tpuenv("lock", "u", "--check", status=1).out


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda data: data | {"format": 2}, "Upgrade tpuenv"),
        (lambda data: data | {"conda": []}, "no interpreter"),
        (lambda data: data | {"wheels": [data["wheels"][0] | {"sha256": "../x"}]}, "damaged"),
    ],
)
def test_a_manifest_that_cant_be_read(change, said):
    locked("six")
    MANIFEST.write_text(json.dumps(change(json.loads(MANIFEST.read_text()))))
    assert said in tpuenv("build", "t", status=2).err


def test_a_dead_index_is_an_outside_failure(mirror):
    write_target("t", "six")
    mirror.faults["/conda-forge/linux-64/repodata.json.zst"] = [503] * 9
    assert "503" in tpuenv("lock", "t", "--json", status=3).json["error"]["message"]


def test_a_default_that_is_another_object_changes_no_digest():
    lock = locked("six")
    assert msgspec.structs.replace(lock, compression="".join("gzip")).digest == lock.digest
