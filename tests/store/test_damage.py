"""Damage to the cache is found, called damage and fixed, and changes no result."""

import os
import shutil
import time

import pytest
from fixtures import certificates, mishaps, packages, sources
from fixtures.pinned import SITE, Shelf
from fixtures.world import locked, read_lock, tpuenv, write_target

from tpuenv._internal.cache import inventory
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.certify.records import Records
from tpuenv._internal.engines import sandbox
from tpuenv._internal.layers import making, plan
from tpuenv._internal.oci.image import Image
from tpuenv._internal.utils import files, places, ui
from tpuenv.errors import OutsideError


@pytest.fixture
def build(tmp_path):
    """Makes two layers, and gives them with the warnings."""
    shelf = Shelf(tmp_path / "shelf")
    lock = shelf.lock()

    def make(unpack=False):
        store = shelf.store()
        steps = [step for step in plan.steps(lock, store) if step.name in ("python", "six")]
        with ui.directed_to(None) as warnings:
            return Image(lock, making.layers(steps, store, unpack=unpack), store.cache), warnings

    return make


def swap_two(paths):
    first, second = (path.read_bytes() for path in paths)
    paths[0].write_bytes(second)
    paths[1].write_bytes(first)


@pytest.mark.parametrize("damage", [*mishaps.DAMAGES, swap_two])
@pytest.mark.parametrize(
    ("area", "made_from_it"),
    [("layers", []), ("blobs", []), ("bytecode", ["blobs"]), ("files", ["blobs", "bytecode"])],
)
def test_a_damaged_file_is_replaced_and_gives_the_same_digest(build, area, made_from_it, damage):
    image, _ = build()
    paths = list(places.cache().glob(f"{area}/*"))
    if damage is swap_two:
        swap_two(paths)
    else:
        for path in paths:
            damage(path)
    for other in made_from_it:
        shutil.rmtree(places.cache() / other)
    again, warnings = build()
    assert again.layers == image.layers
    assert len(warnings) == 2 and all("is damaged" in warning for warning in warnings)
    assert all(files.file_hash(again.blob(layer)) == layer.digest[7:] for layer in again.layers)
    assert build()[1] == []


def test_a_build_with_nothing_to_do_reads_no_layer(build, monkeypatch):
    build()
    monkeypatch.setattr(files, "file_chunks", lambda path: pytest.fail(f"{path} was read"))
    assert build()[0].layers == build()[0].layers


def test_a_cache_that_was_copied_is_not_called_damaged(build, tmp_path):
    image, _ = build()
    shutil.copytree(places.cache().rename(tmp_path / "saved"), places.cache(), symlinks=True)
    again, warnings = build()
    assert (again.layers, warnings) == (image.layers, [])


def test_a_layer_that_rots_after_the_build_is_called_damaged_when_it_is_read(build):
    image, _ = build()
    mishaps.flip(image.blob(image.layers[0]))
    with pytest.raises(OutsideError, match="python in the cache is damaged"):
        list(image.read(image.layers[0]))
    assert build()[0].layers == image.layers


def add_a_neighbour(path):
    path.with_name("sitecustomize.py").write_text("")


def make_executable(path):
    path.chmod(0o755)


@pytest.mark.parametrize("unpack", [False, True])
@pytest.mark.parametrize("damage", [*mishaps.DAMAGES, os.unlink, add_a_neighbour, make_executable])
def test_a_damaged_unpacked_layer_never_reaches_the_sandbox(build, tmp_path, damage, unpack):
    def assembled(name):
        root = tmp_path / name
        root.mkdir()
        with ui.directed_to(None) as warnings:
            sandbox.assemble(image, root)
        paths = [path for path in root.rglob("*") if not path.is_dir()]
        return {path.relative_to(root): (path.stat().st_mode, path.read_bytes()) for path in paths}, warnings

    image, _ = build(unpack)
    expected, _ = assembled("first")
    assert inventory.NAME not in map(str, expected)
    (module,) = places.cache().glob(f"trees/*/opt/tpuenv/{SITE}/six/__init__.py")
    damage(module)
    found, (warning,) = assembled("second")
    assert found == expected and "is damaged" in warning and "site-packages/six/" in warning
    assert assembled("third") == (expected, [])


def test_a_layer_is_the_same_whether_it_is_unpacked_as_it_is_built_or_later(build, tmp_path, monkeypatch):
    def trees():
        paths = [image.cache.path("trees", layer.digest) for layer in image.layers]
        assert not any(inventory.fault(path, path.name) for path in paths)
        return [inventory.read(path) for path in paths]

    image, _ = build(unpack=True)
    as_built = trees()
    for area in ("trees", "blobs"):
        shutil.rmtree(places.cache() / area)
    assert build()[0].layers == image.layers
    (tmp_path / "root").mkdir()
    sandbox.assemble(image, tmp_path / "root")
    assert trees() == as_built


def test_a_second_image_reads_none_of_the_layers_that_it_shares(build, tmp_path, monkeypatch):
    image, _ = build(unpack=True)
    monkeypatch.setattr(inventory, "file_crc", lambda path: pytest.fail(f"{path} was read"))
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        sandbox.assemble(image, tmp_path / name)
    assert (tmp_path / "second/opt/tpuenv" / SITE / "six/__init__.py").exists()


def tree(key):
    with ui.directed_to(None) as warnings:
        path = Cache().tree(key, lambda root: files.write(root / "a.py", key.encode()))
    return path, warnings


@pytest.mark.parametrize("damage", [*mishaps.DAMAGES, os.unlink])
def test_a_tree_without_a_sound_inventory_is_made_again(damage):
    damage(tree("a")[0] / inventory.NAME)
    assert "is damaged" in tree("a")[1][0]
    assert tree("a")[1] == []


def test_a_tree_is_read_only_after_it_was_touched(monkeypatch):
    path, _ = tree("a")
    read = []
    crc = inventory.file_crc
    monkeypatch.setattr(inventory, "file_crc", lambda name: read.append(name) or crc(name))
    tree("a")
    assert read == []
    os.utime(path / "a.py", (0, 0))
    assert tree("a")[1] == tree("a")[1] == [] and len(read) == 1


def test_damage_that_touches_no_time_is_found_after_a_restart(monkeypatch):
    monkeypatch.setattr(inventory, "stamp", lambda tree: "the same")
    mishaps.flip(tree("a")[0] / "a.py")
    assert tree("a")[1] == []
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    assert "a.py has changed" in tree("a")[1][0]


def test_one_tree_doesnt_pass_for_another():
    tree("a")[0].rename(places.cache() / "trees/b")
    path, warnings = tree("b")
    assert (path / "a.py").read_text() == "b" and "is damaged" in warnings[0]


def test_bytecode_that_python_left_in_a_tree_is_dropped_and_is_no_damage():
    path, _ = tree("a")
    (path / "__pycache__").mkdir()
    (path / "__pycache__/a.cpython-312.pyc").write_text("anything")
    assert tree("a")[1] == [] and not (path / "__pycache__").exists()


def test_a_record_of_another_release_is_missing_and_not_damaged():
    Cache().write_record("runs", "a", {"older": "shape"})
    with ui.directed_to(None) as warnings:
        assert Cache().read_record("runs", "a", int) is None
    assert not warnings


def test_a_damaged_built_wheel_is_built_again(mirror):
    sources.publish_backend(mirror.root)
    packages.publish(mirror.root, sources.sdist("ancient"))
    (pin,) = (pin for pin in locked("ancient").wheels if pin.source)
    mishaps.flip(places.cache() / "files" / pin.sha256)
    ran = tpuenv("install", "t", "--prefix=env", "--no-kernel")
    assert f"{pin.filename} in the cache is damaged" in ran.err
    assert files.file_hash(places.cache() / "files" / pin.sha256) == pin.sha256


def test_a_certificate_in_the_wrong_folder_counts_for_nothing():
    found, other = certificates.certified(), "0" * 64
    Records().save(found).parent.rename(Records().root / other)
    with ui.directed_to(None) as warnings:
        assert Records().all(other) == []
    assert "is damaged" in warnings[0]


def test_a_damaged_index_of_conda_forge_is_fetched_again(mirror):
    lock = locked("six")
    for path in places.cache().glob("indexes/*.json"):
        path.write_text("{}")
    write_target("other", "six")
    assert "conda-forge's index in the cache is damaged" in tpuenv("lock", "other").err
    assert read_lock("other").conda == lock.conda
